//! One parser for each kind of value. Variables, stored settings and patches all arrive as text.

use super::{Growth, WhenAbandoned, WhenFull};
use bytesize::ByteSize;
use std::num::IntErrorKind;
use std::time::Duration;

/// A value, or what is wrong with its text.
pub(super) type Parsed<T> = Result<T, &'static str>;

const UNSET: &[&str] = &["none", "null", "unset"];
const NO_LIMIT: &[&str] = &["unlimited", "off", "false"];

/// The spelling that `DropOldest`, `drop-oldest` and `DROP_OLDEST` share.
pub(super) fn word(text: &str) -> String {
    text.replace(['_', '-', ' '], "").to_ascii_lowercase()
}

/// Drops padding, and the quotes that Docker's `--env-file` leaves in a value.
pub(super) fn unquoted(text: &str) -> &str {
    let text = text.trim();
    let inside = |quote: char| text.strip_prefix(quote)?.strip_suffix(quote);
    inside('"').or(inside('\'')).unwrap_or(text).trim()
}

fn optional<T>(text: &str, absent: &[&str], parse: fn(&str) -> Parsed<T>) -> Parsed<Option<T>> {
    let is_named = |name: &&str| text.eq_ignore_ascii_case(name);
    match UNSET.iter().chain(absent).any(is_named) {
        true => Ok(None),
        false => parse(text).map(Some),
    }
}

pub(super) fn count(text: &str) -> Parsed<usize> {
    let parsed = text.replace('_', "").parse::<usize>();
    parsed.map_err(|error| match error.kind() {
        IntErrorKind::PosOverflow => "the number is too large",
        _ if text.contains(['.', ',']) => {
            "a point or comma is ambiguous in a whole number: write it like `1000` or `1_000`"
        }
        _ => "expected a whole number, 0 or more",
    })
}

pub(super) fn count_or_auto(text: &str) -> Parsed<Option<usize>> {
    optional(text, &["auto"], count)
}

pub(super) fn flag(text: &str) -> Parsed<bool> {
    match text.to_ascii_lowercase().as_str() {
        "true" | "yes" | "y" | "on" | "1" => Ok(true),
        "false" | "no" | "n" | "off" | "0" => Ok(false),
        _ => Err("expected `true` or `false`"),
    }
}

/// A share is at most 1, so a comma in it can only be a decimal one.
pub(super) fn share(text: &str) -> Parsed<f64> {
    let (number, whole) = text.strip_suffix('%').map_or((text, 1.0), |it| (it, 100.0));
    let number = number.trim().replace(',', ".").parse::<f64>();
    let why = "expected a share between 0 and 1, such as `0.25` or `25%`";
    number.map(|number| number / whole).map_err(|_| why)
}

pub(super) fn time(text: &str) -> Parsed<Duration> {
    let mut units = text.split(|c: char| !c.is_alphabetic());
    if units.any(|unit| unit == "M") {
        return Err("`M` is ambiguous: write `m` for minutes, or `months`");
    }
    let parsed = humantime::parse_duration(&text.replace('_', "").to_ascii_lowercase());
    parsed.map_err(|error| match error {
        humantime::DurationError::UnknownUnit { unit, .. } if unit.is_empty() => {
            "a time needs a unit, as in `30s` or `250ms`"
        }
        _ => "expected a time such as `30s`, `250ms` or `1m 30s`",
    })
}

pub(super) fn time_limit(text: &str) -> Parsed<Option<Duration>> {
    match text {
        "0" => Err("0 is ambiguous: write `0s` to allow no wait, or `none` for no limit"),
        _ => optional(text, NO_LIMIT, time),
    }
}

fn size(text: &str) -> Parsed<usize> {
    let number = text.trim_end_matches(char::is_alphabetic);
    match text[number.len()..].to_ascii_lowercase().as_str() {
        "" | "b" => count(number.trim()),
        // Kubernetes reads `64M` in powers of ten. Docker and the JVM read it in powers of two.
        "k" | "m" | "g" | "t" | "p" | "e" => {
            Err("a unit of one letter is ambiguous: write it like `MB` (10^6) or `MiB` (2^20)")
        }
        _ => match text.replace('_', "").parse::<ByteSize>() {
            Ok(size) => Ok(usize::try_from(size.as_u64()).unwrap_or(usize::MAX)),
            Err(_) => Err("expected a size such as `65536`, `10 MB` or `1.5GiB`"),
        },
    }
}

pub(super) fn size_limit(text: &str) -> Parsed<Option<usize>> {
    optional(text, NO_LIMIT, size)
}

/// A threshold is a bare share, or is written like `threshold(0.3)` or `threshold = 0.3`.
pub(super) fn growth(text: &str) -> Parsed<Growth> {
    let text = text.to_ascii_lowercase();
    if text == "adaptive" {
        return Ok(Growth::Adaptive);
    }
    let named = text.strip_prefix("threshold");
    let number = named.map_or(&*text, |it| it.trim_matches(['(', ')', '=', ':', ' ']));
    let why = "expected `adaptive`, or a threshold between 0 and 1";
    share(number).map(Growth::Threshold).map_err(|_| why)
}

pub(super) fn when_full(text: &str) -> Parsed<WhenFull> {
    match word(text).as_str() {
        "wait" => Ok(WhenFull::Wait),
        "reject" => Ok(WhenFull::Reject),
        "dropoldest" => Ok(WhenFull::DropOldest),
        _ => Err("expected `wait`, `reject` or `drop_oldest`"),
    }
}

pub(super) fn when_abandoned(text: &str) -> Parsed<WhenAbandoned> {
    match word(text).as_str() {
        "run" => Ok(WhenAbandoned::Run),
        "abort" => Ok(WhenAbandoned::Abort),
        _ => Err("expected `run` or `abort`"),
    }
}
