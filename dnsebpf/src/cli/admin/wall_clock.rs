//! Times as the user writes and reads them: in the time zone of the machine that runs the command.

use std::path::Path;

use k8s_openapi::jiff::tz::TimeZone;
use k8s_openapi::jiff::{Timestamp, Zoned, civil};

use crate::admin::protocol::failures::Since;
use crate::config::parse_duration;

pub struct WallClock(Zoned);

impl WallClock {
    pub fn now() -> Self {
        Self(Timestamp::now().to_zoned(local_zone().unwrap_or(TimeZone::UTC)))
    }

    /// Such as `UTC` or `CET`.
    pub fn zone_name(&self) -> String {
        self.0.strftime("%Z").to_string()
    }

    /// The date is left out if it is today's.
    pub fn show(&self, seconds: f64) -> String {
        let time = Timestamp::from_second(seconds as i64).unwrap_or_default();
        let time = time.to_zoned(self.0.time_zone().clone());
        let is_today = time.date() == self.0.date();
        time.strftime(if is_today { "%T" } else { "%FT%T" })
            .to_string()
    }

    pub fn parse_since(&self, text: &str) -> Result<Since, String> {
        if let Some(duration) = parse_duration(text).ok().or_else(|| days(text)) {
            return Ok(Since::Ago(duration));
        }
        match self.parse_time(text) {
            Some(time) if time > self.0.timestamp() => Err(format!("`{text}` is in the future")),
            Some(time) => Ok(Since::Time(time.as_millisecond() as f64 / 1e3)),
            None => Err(format!(
                "`{text}` is neither a duration such as 30m, a time of day such as 14:00, nor a \
                 date and time such as 2025-06-01T14:00:00Z"
            )),
        }
    }

    fn parse_time(&self, text: &str) -> Option<Timestamp> {
        let place = |time: civil::DateTime| self.0.time_zone().to_timestamp(time).ok();
        if text.contains('-') && !text.get(..3)?.contains(':') {
            return text.parse().ok().or_else(|| place(text.parse().ok()?));
        }
        let read = |format| civil::Time::strptime(format, text).ok();
        let time = read("%H:%M").or_else(|| read("%H:%M:%S"))?;
        let today = place(self.0.date().to_datetime(time))?;
        if today <= self.0.timestamp() {
            return Some(today);
        }
        place(self.0.date().yesterday().ok()?.to_datetime(time))
    }
}

/// Go's durations, which the Corefile has, stop at hours.
fn days(text: &str) -> Option<std::time::Duration> {
    let count: u16 = text.strip_suffix('d')?.parse().ok()?;
    Some(std::time::Duration::from_hours(24 * u64::from(count)))
}

/// As libc finds it. The image has no zones, so in a pod there is none.
fn local_zone() -> Option<TimeZone> {
    let variable = std::env::var("TZ").unwrap_or_else(|_| "/etc/localtime".to_owned());
    let name = variable.trim_start_matches(':');
    match std::fs::read(Path::new("/usr/share/zoneinfo").join(name)) {
        Ok(data) => TimeZone::tzif(name, &data).ok(),
        Err(_) => TimeZone::posix(name).ok(),
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use proptest::prelude::*;

    use super::*;

    /// 15:30 in Berlin, in summer.
    fn clock() -> WallClock {
        let zone = TimeZone::posix("CET-1CEST,M3.5.0,M10.5.0/3").unwrap();
        let now: Timestamp = "2025-06-02T13:30:00Z".parse().unwrap();
        WallClock(now.to_zoned(zone))
    }

    #[test]
    fn a_time_is_the_latest_such_one_in_the_users_zone() {
        for (text, shown) in [
            ("14:00", "14:00:00"),
            ("9:05:30", "09:05:30"),
            ("23:00", "2025-06-01T23:00:00"),
            ("2025-06-02T12:00:00Z", "14:00:00"),
            ("2025-06-02T05:00:00-07:00", "14:00:00"),
            ("2025-06-02 14:00", "14:00:00"),
            ("2025-05-30", "2025-05-30T00:00:00"),
        ] {
            let Ok(Since::Time(time)) = clock().parse_since(text) else {
                panic!("{text}");
            };
            assert_eq!(clock().show(time), shown);
        }
        assert_eq!(clock().zone_name(), "CEST");
        for (text, hours) in [("60m", 1), ("2d", 48)] {
            let expected = Since::Ago(Duration::from_hours(hours));
            assert_eq!(clock().parse_since(text), Ok(expected));
        }
    }

    #[test]
    fn anything_else_is_named_in_the_error() {
        for text in [
            "",
            "14",
            "25:00",
            "-1h",
            "14:00-07:00",
            "soon",
            "2025-06-03",
        ] {
            let error = clock().parse_since(text).unwrap_err();
            assert!(error.starts_with(&format!("`{text}` is ")), "{error}");
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(1),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn no_text_gives_a_time_in_the_future(text in "[0-9]{1,4}([-:TZ+ .dhé][0-9]{0,2}){0,6}") {
            if let Ok(Since::Time(time)) = clock().parse_since(&text) {
                prop_assert!(time <= clock().0.timestamp().as_second() as f64);
            }
        }
    }
}
