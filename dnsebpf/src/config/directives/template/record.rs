//! One line of a zone file: `NAME [TTL] [CLASS] TYPE DATA`.

use hickory_proto::rr::{DNSClass, Name, RData, Record};
use hickory_proto::serialize::txt::parse_ttl;

use crate::config::values;

const DEFAULT_TTL: u32 = 3600;

pub fn parse(line: &str) -> Result<Record, String> {
    let mut rest = line;
    let mut word = || {
        let (word, after) = rest
            .trim_start()
            .split_once(char::is_whitespace)
            .ok_or("expected NAME [TTL] [CLASS] TYPE DATA")?;
        rest = after;
        Ok::<_, String>(word)
    };
    let mut name = Name::from_ascii(word()?).map_err(|error| error.to_string())?;
    name.set_fqdn(true);
    let (mut ttl, mut class) = (None, None);
    let record_type = loop {
        match word()? {
            number if ttl.is_none() && number.starts_with(|c: char| c.is_ascii_digit()) => {
                ttl = Some(parse_ttl(number).map_err(|_| format!("`{number}` is not a TTL"))?);
            }
            word => match values::class(word) {
                Ok(found) if class.is_none() => class = Some(found.into()),
                _ => break values::record_type(word)?,
            },
        }
    };
    let data =
        RData::try_from_str(record_type.into(), rest.trim()).map_err(|error| error.to_string())?;
    let mut record = Record::from_rdata(name, ttl.unwrap_or(DEFAULT_TTL), data);
    record.dns_class = class.unwrap_or(DNSClass::IN);
    Ok(record)
}
