//! Go's duration syntax, as in `1m30s`.

use std::time::Duration;

const UNITS: [(&str, f64); 8] = [
    ("ns", 1e-9),
    ("us", 1e-6),
    ("µs", 1e-6),
    ("μs", 1e-6),
    ("ms", 1e-3),
    ("s", 1.0),
    ("m", 60.0),
    ("h", 3600.0),
];
pub const MAX: Duration = Duration::from_secs(365 * 24 * 3600);

pub fn parse(text: &str) -> Result<Duration, String> {
    let invalid = || format!("{text:?} is not a duration; write one like \"90s\" or \"1m30s\"");
    let is_number = |c: char| c.is_ascii_digit() || c == '.';
    let mut rest = text.strip_prefix('+').unwrap_or(text);
    if rest == "0" {
        return Ok(Duration::ZERO);
    }
    if rest.chars().all(is_number) && rest.parse::<f64>().is_ok() {
        return Err(format!("{text:?} has no unit; write \"{text}s\""));
    }
    let mut seconds = 0.0;
    loop {
        let (number, tail) = rest.split_at(rest.find(|c| !is_number(c)).ok_or_else(invalid)?);
        let (unit, tail) = tail.split_at(tail.find(is_number).unwrap_or(tail.len()));
        let (_, scale) = UNITS.iter().find(|(name, _)| *name == unit).ok_or_else(invalid)?;
        seconds += number.parse::<f64>().map_err(|_| invalid())? * scale;
        if tail.is_empty() {
            break;
        }
        rest = tail;
    }
    if seconds > MAX.as_secs_f64() {
        return Err(format!("{text:?} is longer than the limit of a year"));
    }
    Ok(Duration::from_secs_f64(seconds))
}

/// Shows a duration so that people and Go can both read it.
pub fn show(duration: Duration) -> String {
    match duration.as_millis() {
        millis if millis % 1000 != 0 => format!("{millis}ms"),
        millis if millis > 60_000 && millis % 60_000 == 0 => format!("{}m", millis / 60_000),
        millis => format!("{}s", millis / 1000),
    }
}

/// The seconds to the millisecond, for reports.
pub fn seconds(duration: Duration) -> f64 {
    duration.as_millis() as f64 / 1000.0
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn mistakes_are_explained() {
        assert_eq!(parse("60").unwrap_err(), r#""60" has no unit; write "60s""#);
        for bad in ["", "s", "-1s", "1d", "1 s", "1m30", "1..2s", "9999999999999999999999h"] {
            assert!(parse(bad).is_err(), "{bad}");
        }
    }

    #[test]
    fn fractions_and_zero_are_read() {
        assert_eq!(parse("1.5m"), Ok(Duration::from_secs(90)));
        assert_eq!(parse("0"), Ok(Duration::ZERO));
    }

    proptest! {
        #![proptest_config(crate::testing::seeded())]

        #[test]
        fn parts_add_up(h in 0..99u64, m in 0..99u64, s in 0..99u64) {
            let duration = Duration::from_secs(h * 3600 + m * 60 + s);
            prop_assert_eq!(parse(&format!("{h}h{m}m{s}s")), Ok(duration));
            prop_assert_eq!(parse(&show(duration)), Ok(duration));
        }

        #[test]
        fn an_error_quotes_its_input(text in "[0-9.hmsµn+e -]{0,12}") {
            if let Err(error) = parse(&text) {
                let quoted = format!("{text:?}");
                prop_assert!(error.starts_with(&quoted));
            }
        }
    }
}
