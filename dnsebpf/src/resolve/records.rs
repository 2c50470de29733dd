//! What the directives that make their own records have in common.

use hickory_proto::rr;

use super::{Request, Response};
use crate::config::Zone;
use crate::wire::{Answer, Flags, Name, Query, ResponseCode, Sections};

pub fn authoritative(query: &Query, sections: Sections) -> Response {
    Answer::from_sections(query, Flags::AA, ResponseCode::NoError, sections).into()
}

pub fn zone_name(zone: &Zone) -> rr::Name {
    Name::from_wire(zone.wire()).map_or_else(|_| rr::Name::root(), |name| name.to_hickory())
}

/// Resolves the target of a CNAME made here, and gives its rcode and records.
///
/// A failure is an error, since a bare CNAME would tell the client that the target has no address.
pub async fn follow_alias(
    request: &Request,
    target: &rr::Name,
) -> anyhow::Result<(ResponseCode, Sections)> {
    let (question, Response { answer, .. }) = request
        .lookup(Name::from_hickory(target)?, request.query().qtype)
        .await;
    anyhow::ensure!(
        answer.rcode != ResponseCode::ServFail,
        "cannot resolve {}",
        question.name()
    );
    Ok((answer.rcode, answer.sections(&question)?))
}
