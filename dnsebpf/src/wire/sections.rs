//! Answers as hickory records, for directives that build or edit them.

use hickory_proto::op::{self, Message, OpCode};
use hickory_proto::rr::Record;

use super::{Answer, Flags, Query, ResponseCode, WireError};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Sections {
    pub answers: Vec<Record>,
    pub authorities: Vec<Record>,
    pub additionals: Vec<Record>,
}

impl Answer {
    pub fn from_sections(
        query: &Query,
        flags: Flags,
        rcode: ResponseCode,
        sections: Sections,
    ) -> Result<Self, WireError> {
        let mut answer = Self::empty(rcode);
        answer.flags = flags;
        answer.set_sections(query, sections)?;
        Ok(answer)
    }

    /// The records of this answer to `query`.
    pub fn sections(&self, query: &Query) -> Result<Sections, WireError> {
        let message = Message::from_vec(&self.to_message(query)).map_err(records_error)?;
        Ok(Sections {
            answers: message.answers,
            authorities: message.authorities,
            additionals: message.additionals,
        })
    }

    /// Replaces the records, and makes this an answer to `query`. Records that do not fit in a
    /// message are dropped, and TC is then set.
    pub fn set_sections(&mut self, query: &Query, sections: Sections) -> Result<(), WireError> {
        let question = Query::new(query.name().clone(), query.qtype);
        let mut message = Message::response(0, OpCode::Query);
        message.add_query(op::Query::query(query.name().to_hickory(), query.qtype));
        message.answers = sections.answers;
        message.authorities = sections.authorities;
        message.additionals = sections.additionals;
        let packed = Self::parse(&message.to_vec().map_err(records_error)?, &question)?;
        self.flags = self.flags | packed.flags.only(Flags::TC);
        self.counts = packed.counts;
        self.body = packed.body;
        Ok(())
    }
}

fn records_error(error: impl ToString) -> WireError {
    WireError::Records(error.to_string())
}
