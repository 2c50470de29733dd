//! What the directives that make their own records have in common.

use hickory_proto::rr;

use super::{Request, Response};
use crate::config::Zone;
use crate::wire::{Answer, Flags, Name, Query, ResponseCode, Sections, rcode_name};

pub fn authoritative(query: &Query, sections: Sections) -> Response {
    Answer::from_sections(query, Flags::AA, ResponseCode::NoError, sections).into()
}

pub fn zone_name(zone: &Zone) -> rr::Name {
    Name::from_wire(zone.wire()).map_or_else(|_| rr::Name::root(), |name| name.to_hickory())
}

/// Resolves the target of a CNAME made here, and gives its rcode and records.
///
/// A failure or a truncated answer is an error, since the client would take what is left for all
/// the addresses that the target has. A target that no block serves is left for the client to follow.
pub async fn follow_alias(
    request: &Request,
    target: &rr::Name,
) -> anyhow::Result<(ResponseCode, Sections)> {
    let (question, response) = request
        .lookup(Name::from_hickory(target)?, request.query().qtype)
        .await;
    if request.view.route(&question).is_none() {
        return Ok((ResponseCode::NoError, Sections::default()));
    }
    let (name, answer) = (question.name(), &response.answer);
    anyhow::ensure!(
        response.is_definite(),
        "cannot resolve {name}: {}",
        rcode_name(answer.rcode)
    );
    anyhow::ensure!(!answer.is_truncated(), "the answer for {name} is truncated");
    Ok((answer.rcode, answer.sections(&question)?))
}
