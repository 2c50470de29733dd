//! `log` and `errors`

use std::time::Duration;

use tracing::Level;

use super::args::{Args, Table, set};
use crate::config::report::{Parsed, suggestion};
use crate::config::syntax::Word;
use crate::config::values::{choice, duration};
use crate::config::{Block, Pattern, Zones};

const COMMON: &str = r#"{remote}:{port} - {>id} "{type} {class} {name} {proto} {size} {>do} {>bufsize}" {rcode} {>rflags} {rsize} {duration}"#;
const COMBINED: &str = r#"{common} "{>opcode}""#;
pub(super) const MAX_FORMAT_BYTES: usize = 4096;
/// How many bytes a format takes for each of its own, once it is split at its placeholders.
pub(super) const FORMAT_GROWTH: usize = 12;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Log {
    pub zones: Zones,
    /// Text with placeholders such as `{name}`. `{common}` and `{combined}` are already expanded.
    pub format: String,
    pub classes: LogClasses,
}

/// What a placeholder in a format stands for.
#[derive(Clone, Copy, Debug)]
pub enum LogField {
    Remote,
    Port,
    Local,
    Type,
    Class,
    Name,
    Protocol,
    Size,
    Rcode,
    ReplySize,
    Duration,
    Id,
    DnssecOk,
    BufferSize,
    ReplyFlags,
    Opcode,
}

impl LogField {
    pub const PLACEHOLDERS: [(&str, Self); 16] = [
        ("{remote}", Self::Remote),
        ("{port}", Self::Port),
        ("{local}", Self::Local),
        ("{type}", Self::Type),
        ("{class}", Self::Class),
        ("{name}", Self::Name),
        ("{proto}", Self::Protocol),
        ("{size}", Self::Size),
        ("{rcode}", Self::Rcode),
        ("{rsize}", Self::ReplySize),
        ("{duration}", Self::Duration),
        ("{>id}", Self::Id),
        ("{>do}", Self::DnssecOk),
        ("{>bufsize}", Self::BufferSize),
        ("{>rflags}", Self::ReplyFlags),
        ("{>opcode}", Self::Opcode),
    ];
}

/// The placeholders that name the client's pod. Those with a slash are CoreDNS's.
#[derive(Clone, Copy, Debug)]
pub(crate) enum PodField {
    FullName,
    Namespace,
    Name,
    /// ` pod=NAMESPACE/NAME`, or nothing if the client is no known pod.
    Suffix,
}

impl PodField {
    /// It ends the default format.
    pub const SUFFIX: &str = "{pod_suffix}";
    pub const PLACEHOLDERS: [(&str, Self); 4] = [
        ("{pod}", Self::FullName),
        ("{/kubernetes/client-namespace}", Self::Namespace),
        ("{/kubernetes/client-pod-name}", Self::Name),
        (Self::SUFFIX, Self::Suffix),
    ];
}

/// The metadata that CoreDNS's `forward` and `log` have about a reply.
#[derive(Clone, Copy, Debug)]
pub(crate) enum ReplyField {
    Upstream,
    Class,
    Type,
}

impl ReplyField {
    pub const PLACEHOLDERS: [(&str, Self); 3] = [
        ("{/forward/upstream}", Self::Upstream),
        ("{/log/class}", Self::Class),
        ("{/log/type}", Self::Type),
    ];
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct LogClasses {
    pub success: bool,
    pub denial: bool,
    pub error: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Errors {
    pub consolidate: Vec<Consolidate>,
}

/// Errors that match `pattern` are counted, and reported in one line each `period`.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Consolidate {
    pub period: Duration,
    pub pattern: Pattern,
    pub level: Level,
    /// The first error of a period is logged in full.
    pub show_first: bool,
}

impl LogClasses {
    const NONE: Self = Self {
        success: false,
        denial: false,
        error: false,
    };
    const ALL: Self = Self {
        success: true,
        denial: true,
        error: true,
    };
}

const CLASSES: &[(&str, LogClasses)] = &[
    ("all", LogClasses::ALL),
    (
        "denial",
        LogClasses {
            denial: true,
            ..LogClasses::NONE
        },
    ),
    (
        "error",
        LogClasses {
            error: true,
            ..LogClasses::NONE
        },
    ),
    (
        "success",
        LogClasses {
            success: true,
            ..LogClasses::NONE
        },
    ),
];

const LOG_OPTIONS: Table<LogClasses> = &[("class", |classes, args| {
    for class in args.at_least_one("a class", choice(CLASSES))? {
        classes.success |= class.success;
        classes.denial |= class.denial;
        classes.error |= class.error;
    }
    Ok(())
})];

/// `log [NAMES...] [FORMAT]`
pub(super) fn log(block: &mut Block, args: &mut Args) -> Parsed {
    let mut format = COMMON.to_owned() + PodField::SUFFIX;
    if let Some((last, names)) = args.words.split_last()
        && last.text().contains('{')
    {
        if last.text().len() > MAX_FORMAT_BYTES {
            return Err(last.problem(format!(
                "the format is longer than the limit of {MAX_FORMAT_BYTES} bytes"
            )));
        }
        if names.is_empty() {
            args.cx.warn(last.problem(
                "CoreDNS takes a lone format for a name and logs nothing; write `log . FORMAT`",
            ));
        }
        let of_pod = PodField::PLACEHOLDERS.map(|(placeholder, _)| placeholder);
        let of_reply = ReplyField::PLACEHOLDERS.map(|(placeholder, _)| placeholder);
        warn_of_unset_metadata(args, last, &of_reply);
        format = last
            .text()
            .replace("{combined}", COMBINED)
            .replace("{common}", COMMON);
        let known = LogField::PLACEHOLDERS.map(|(placeholder, _)| placeholder);
        let known = [&known[..], &of_pod].concat();
        for unknown in placeholders(&format).filter(|found| !known.contains(found)) {
            let hint = suggestion(
                unknown,
                known.iter().copied().chain(["{common}", "{combined}"]),
            );
            args.cx.warn(last.problem(format!(
                "`{unknown}` is not a placeholder, and is printed as it is{}",
                hint.unwrap_or_default()
            )));
        }
        args.words = names;
    }
    let zones = args.zones_or(Zones::all());
    let mut classes = LogClasses::NONE;
    args.options(&mut classes, LOG_OPTIONS);
    if classes == LogClasses::NONE {
        classes = LogClasses::ALL;
    }
    args.charge(format.len() * FORMAT_GROWTH);
    let log = Log {
        zones,
        format,
        classes,
    };
    args.keep(&mut block.log, log)
}

/// `also_set` are the placeholders that have a value in this directive, besides the pod's.
pub(super) fn warn_of_unset_metadata(args: &Args, format: &Word, also_set: &[&str]) {
    let of_pod = PodField::PLACEHOLDERS.map(|(placeholder, _)| placeholder);
    let metadata = of_pod.iter().filter(|it| it.starts_with("{/"));
    let set: Vec<&str> = metadata.chain(also_set).copied().collect();
    let text = format.text();
    let has_value = |at: usize| set.iter().any(|it| text[at..].starts_with(it));
    if !text.match_indices("{/").all(|(at, _)| has_value(at)) {
        args.cx.warn(format.problem(format!(
            "of the metadata placeholders, only {} have a value here",
            set.join(", ")
        )));
    }
}

/// Finds each `{word}` in a format. Other braces, such as those of JSON, are plain text.
fn placeholders(format: &str) -> impl Iterator<Item = &str> {
    format.match_indices('{').filter_map(|(start, _)| {
        let rest = &format[start + 1..];
        let length = rest.find(|c: char| !c.is_ascii_alphanumeric() && !">_-".contains(c))?;
        if length == 0 || !rest[length..].starts_with('}') {
            return None;
        }
        Some(&format[start..start + length + 2])
    })
}

const LEVELS: &[(&str, Level)] = &[
    ("debug", Level::DEBUG),
    ("error", Level::ERROR),
    ("info", Level::INFO),
    ("warning", Level::WARN),
];

const ERRORS_OPTIONS: Table<Errors> = &[
    ("consolidate", |errors, args| {
        let rule = Consolidate {
            period: (args.value("a duration", duration)?).max(Duration::from_millis(1)),
            pattern: args.pattern()?,
            level: args.next_if(choice(LEVELS)).unwrap_or(Level::ERROR),
            show_first: args.keyword("show_first"),
        };
        args.keep(&mut errors.consolidate, rule)
    }),
    ("stacktrace", |_, args| {
        args.no_effect("errors here carry their cause, not a stack")
    }),
];

pub(super) fn errors(block: &mut Block, args: &mut Args) -> Parsed {
    // CoreDNS accepts this argument, which changes nothing: errors always go to the log.
    args.keyword("stdout");
    let mut errors = Errors::default();
    args.options(&mut errors, ERRORS_OPTIONS);
    set(&mut block.errors, Some(errors))
}
