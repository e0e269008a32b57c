//! Kubernetes quantities, such as `500m` and `1Gi`.

use serde_json::Value;

/// The amount in billionths, which is the finest that the server keeps.
pub fn of(value: &Value) -> Option<i128> {
    match value {
        Value::String(text) => parse(text),
        Value::Number(number) => parse(&number.to_string()),
        _ => None,
    }
}

pub fn parse(text: &str) -> Option<i128> {
    let end = text.find(|c: char| !c.is_ascii_digit() && !"+-.".contains(c));
    let (number, suffix) = text.split_at(end.unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    let rank = |suffixes: &[&str]| suffixes.iter().position(|known| *known == suffix);
    let (twos, tens) = if let Some(rank) = rank(&["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        (10 * (rank + 1), 0)
    } else if let Some(rank) = rank(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        (0, 3 * rank as i64 - 9)
    } else {
        (0, suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into())
    };
    let scale = u32::try_from(tens + 9 - fraction.len() as i64).ok()?;
    digits.checked_mul(1 << twos)?.checked_mul(10i128.checked_pow(scale)?)
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn spellings_of_one_amount_are_equal() {
        for (a, b) in [("0.5", "500m"), ("1024Mi", "1Gi"), ("1e3", "1k"), ("1.5Gi", "1536Mi")] {
            assert!(parse(a).is_some() && parse(a) == parse(b), "{a} and {b}");
        }
        assert_ne!(parse("1G"), parse("1Gi"));
        assert_eq!([parse(""), parse("1x"), parse("1e99")], [None; 3]);
    }
}
