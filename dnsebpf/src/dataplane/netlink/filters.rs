//! clsact qdiscs and their filters, for kernels without tcx.

use std::io;
use std::os::fd::{AsRawFd, BorrowedFd};

use netlink_packet_core::NLM_F_CREATE;
use netlink_packet_route::RouteNetlinkMessage::{
    DelQueueDiscipline, DelTrafficFilter, GetTrafficFilter, NewQueueDiscipline, NewTrafficFilter,
};
use netlink_packet_route::tc::{
    TcAttribute, TcBpfFlags, TcFilterBpfOption, TcHandle, TcMessage, TcOption,
};

use super::{Netlink, number};

/// This priority runs before all others. Among filters of one priority, the newest runs first.
const PRIORITY: u32 = 1;
/// This must not be 1, because some CNIs replace or delete whichever filter has that handle.
const HANDLE: u32 = 0xd45;
const CLSACT: u16 = 0xffff;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Ingress,
    Egress,
}

impl Direction {
    pub const fn name(self) -> &'static str {
        match self {
            Self::Ingress => "ingress",
            Self::Egress => "egress",
        }
    }

    fn message(self, index: u32) -> TcMessage {
        let mut message = TcMessage::with_index(index as i32);
        let minor = if self == Self::Ingress {
            0xfff2
        } else {
            0xfff3
        };
        message.header.parent = TcHandle {
            major: CLSACT,
            minor,
        };
        message
    }

    fn own_filter(self, index: u32) -> TcMessage {
        let mut message = self.message(index);
        message.header.handle = HANDLE.into();
        message.header.info = PRIORITY << 16 | u32::from((libc::ETH_P_ALL as u16).to_be());
        message.attributes.push(TcAttribute::Kind("bpf".into()));
        message
    }
}

/// Returns the interface and handle that a qdisc or filter message is about.
pub(super) fn read(payload: &[u8]) -> Option<(u32, u32)> {
    Some((number(payload.get(4..)?)?, number(payload.get(8..)?)?))
}

fn clsact(index: u32) -> TcMessage {
    let mut message = TcMessage::with_index(index as i32);
    message.header.handle = TcHandle {
        major: CLSACT,
        minor: 0,
    };
    message.header.parent = TcHandle {
        major: CLSACT,
        minor: 0xfff1,
    };
    message.attributes.push(TcAttribute::Kind("clsact".into()));
    message
}

impl Netlink {
    /// Adds a clsact qdisc unless there is one. Fails if the interface has an `ingress` qdisc.
    pub fn add_clsact(&mut self, index: u32) -> io::Result<()> {
        self.change(NewQueueDiscipline(clsact(index)), NLM_F_CREATE)
    }

    /// Adds our filter, or replaces its program with no gap.
    pub fn set_filter(
        &mut self,
        index: u32,
        direction: Direction,
        program: BorrowedFd,
        name: &str,
    ) -> io::Result<()> {
        let options = [
            TcFilterBpfOption::ProgFd(program.as_raw_fd() as u32),
            TcFilterBpfOption::ProgName(name.to_owned()),
            TcFilterBpfOption::Flags(TcBpfFlags::DirectAction),
        ];
        let mut message = direction.own_filter(index);
        message
            .attributes
            .push(TcAttribute::Options(options.map(TcOption::Bpf).into()));
        self.change(NewTrafficFilter(message), NLM_F_CREATE)
    }

    /// Removes our filters, and the qdisc too if no other filter is on it. Returns false if
    /// we had no filter there.
    pub fn remove_filters(&mut self, index: u32) -> io::Result<bool> {
        let (mut removed, mut others_remain) = (false, false);
        for direction in [Direction::Ingress, Direction::Egress] {
            let handles = |netlink: &mut Self| {
                netlink.dump(GetTrafficFilter(direction.message(index)), |payload| {
                    Some(read(payload)?.1)
                })
            };
            if handles(self)?.contains(&HANDLE) {
                self.change(DelTrafficFilter(direction.own_filter(index)), 0)?;
                removed = true;
            }
            others_remain |= !handles(self)?.is_empty();
        }
        if removed && !others_remain {
            self.change(DelQueueDiscipline(clsact(index)), 0)?;
        }
        Ok(removed)
    }
}
