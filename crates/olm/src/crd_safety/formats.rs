//! The string formats that the API server enforces. It reads many of them more loosely than their standards do.

use std::net::{IpAddr, Ipv6Addr};
use std::sync::LazyLock;

use base64::Engine;
use base64::engine::{GeneralPurpose, GeneralPurposeConfig};

use super::pattern::Patterns;
use crate::render::{is_label, is_subdomain};

static PATTERNS: LazyLock<Patterns> = LazyLock::new(Patterns::default);

pub(super) fn matches(pattern: &str, text: &str) -> bool {
    PATTERNS.get(pattern).is_some_and(|regex| regex.is_match(text))
}

/// A format that the API server does not know accepts any string.
pub(super) fn accepts(format: &str, text: &str) -> bool {
    let uuid = |version: &str, variant: &str| {
        let x = "[[:xdigit:]]";
        matches(&format!("^{x}{{8}}-?{x}{{4}}-?{version}{x}{{3}}-?{variant}{x}{{3}}-?{x}{{12}}$"), text)
    };
    match format.replace('-', "").as_str() {
        "bsonobjectid" => matches("^[[:xdigit:]]{24}$", text),
        "byte" => bytes(text).is_some_and(|bytes| !bytes.is_empty()),
        "cidr" => cidr(&without_leading_zeros(text)).is_some(),
        "creditcard" => is_card_number(text),
        "date" => is_date(text),
        "datetime" => is_date_time(text),
        "duration" => duration(text).is_some(),
        "email" => is_email(text),
        "hexcolor" => matches("^#?([[:xdigit:]]{3}){1,2}$", text),
        "hostname" => is_hostname(text),
        "ipv4" => text.contains('.') && without_leading_zeros(text).parse::<IpAddr>().is_ok(),
        "ipv6" => text.parse::<Ipv6Addr>().is_ok(),
        "isbn" => is_isbn(text, 10) || is_isbn(text, 13),
        "isbn10" => is_isbn(text, 10),
        "isbn13" => is_isbn(text, 13),
        "k8slongname" => is_subdomain(text),
        "k8sshortname" => is_label(text),
        "mac" => is_mac(text),
        "rgbcolor" => is_rgb(text),
        "ssn" => matches(r"^\d{3}[- ]\d\d[- ]\d{4}$", text),
        "uri" => Url::parse(text).is_some(),
        "uuid" => uuid("[[:xdigit:]]", "[[:xdigit:]]"),
        "uuid3" => uuid("3", "[[:xdigit:]]"),
        "uuid4" => uuid("4", "[89abAB]"),
        "uuid5" => uuid("5", "[89abAB]"),
        _ => true,
    }
}

pub(super) fn bytes(text: &str) -> Option<Vec<u8>> {
    let lenient = GeneralPurposeConfig::new().with_decode_allow_trailing_bits(true);
    GeneralPurpose::new(&base64::alphabet::STANDARD, lenient).decode(text).ok()
}

fn without_leading_zeros(address: &str) -> String {
    let zeros = PATTERNS.get(r"\b0+([[:xdigit:]])");
    zeros.map_or(address.to_owned(), |zeros| zeros.replace_all(address, "$1").into_owned())
}

pub(super) fn cidr(text: &str) -> Option<IpAddr> {
    let (address, bits) = text.split_once('/').filter(|(_, bits)| matches(r"^(0|[1-9]\d*)$", bits))?;
    let (address, bits): (IpAddr, u8) = (address.parse().ok()?, bits.parse().ok()?);
    (bits <= if address.is_ipv4() { 32 } else { 128 }).then_some(address)
}

fn is_date(text: &str) -> bool {
    matches(r"^\d{4}-\d\d-\d\d$", text) && text.parse::<jiff::civil::Date>().is_ok()
}

fn is_date_time(text: &str) -> bool {
    let mut parts = text.split(['T', 't']);
    let is_time = |time| matches(r"^([01]\d|2[0-3])(:[0-5]\d){2}(.\d+)?([Zz]|[+-]\d\d:\d\d)$", time);
    parts.next().is_some_and(is_date) && parts.next().is_some_and(is_time)
}

const SECOND: i128 = 1_000_000_000;
/// Nanoseconds, Go's names, other names, and how the long name starts.
const TIME_UNITS: [(i128, &[&str], &[&str], &str); 8] = [
    (1, &["ns"], &[], "nano"),
    (1000, &["us", "µs", "μs"], &[], "micro"),
    (1_000_000, &["ms"], &[], "milli"),
    (SECOND, &["s"], &[], "sec"),
    (60 * SECOND, &["m"], &[], "min"),
    (3600 * SECOND, &["h"], &["hr"], "hour"),
    (86_400 * SECOND, &[], &["d"], "day"),
    (604_800 * SECOND, &[], &["w", "wk"], "week"),
];

/// The nanoseconds of a duration as Go writes it, such as `1h30m`.
pub(super) fn go_duration(text: &str) -> Option<i128> {
    if !matches(r"^[-+]?(0|((\d+\.?\d*|\.\d+)[^\d.]+)+)$", text) {
        return None;
    }
    let mut sum = 0_i128;
    for part in PATTERNS.get(r"([\d.]+)([^\d.]+)")?.captures_iter(text) {
        let (_, [number, unit]) = part.extract();
        sum = sum.checked_add(scaled(number, TIME_UNITS.iter().find(|it| it.1.contains(&unit))?.0)?)?;
    }
    i64::try_from(if text.starts_with('-') { -sum } else { sum }).ok().map(i128::from)
}

/// A number with no sign, such as `1.5`, times `factor`, rounded down.
pub(super) fn scaled(number: &str, factor: i128) -> Option<i128> {
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let fraction = fraction.get(..18).unwrap_or(fraction);
    let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
    Some(digits.checked_mul(factor)? / 10_i128.pow(u32::try_from(fraction.len()).ok()?))
}

/// The format also takes any text that has a number with a unit in it, such as `3 days`.
pub(super) fn duration(text: &str) -> Option<i128> {
    go_duration(text).or_else(|| {
        let mut sum = None;
        for part in PATTERNS.get(r"(\d+)\s*([A-Za-zµ]+)")?.captures_iter(text) {
            let (number, name) = (part[1].parse::<i64>().ok()?, part[2].to_lowercase());
            let is_named = |go: &[&str], other: &[&str]| go.iter().chain(other).any(|it| *it == name);
            if let Some(unit) = TIME_UNITS.iter().find(|it| is_named(it.1, it.2) || name.starts_with(it.3)) {
                sum = Some((i128::from(number) * unit.0).checked_add(sum.unwrap_or(0))?);
            }
        }
        sum
    })
}

/// An address, alone or after a name.
fn is_email(text: &str) -> bool {
    let (atom, quoted) = (r#"[^\x00-\x20\x7f()<>\[\]:;@\\,."]+"#, r#""([^"\\]|\\.)+""#);
    let address = format!(r"({atom}(\.{atom})*|{quoted})@ *({atom}(\.{atom})*|\[[[:xdigit:].:]+\])");
    matches(&format!(r"^ *({address}|({atom}|{quoted}|[. ])*<{address}>) *(\([^()]*\) *)*$"), text)
}

fn is_hostname(text: &str) -> bool {
    let c = r"[0-9\pS\pL]";
    let pattern = format!(r"^({c}-?{c}*|({c}(({c}|-)*{c})?\.)+\pL{{2,}})$");
    text.len() <= 255 && text.split('.').all(|label| label.len() <= 63) && matches(&pattern, text)
}

fn is_mac(text: &str) -> bool {
    [(':', 2), ('-', 2), ('.', 4)].into_iter().any(|(separator, width)| {
        let is_group = |group: &str| group.len() == width && group.bytes().all(|b| b.is_ascii_hexdigit());
        text.split(separator).all(is_group) && [12, 16, 40].contains(&(text.split(separator).count() * width))
    })
}

fn is_rgb(text: &str) -> bool {
    let is_byte = |part: &str| part.trim_ascii().parse::<u8>().is_ok_and(|byte| byte.to_string() == part.trim_ascii());
    let parts = text.strip_prefix("rgb(").and_then(|rest| rest.strip_suffix(')'));
    parts.is_some_and(|parts| parts.split(',').count() == 3 && parts.split(',').all(is_byte))
}

fn is_isbn(text: &str, length: usize) -> bool {
    let text = text.replace(|c: char| c == '-' || c.is_ascii_whitespace(), "");
    let digits = text.chars().map(|c| c.to_digit(10).unwrap_or(10));
    match length {
        10 => matches(r"^\d{9}[\dX]$", &text) && digits.zip(1..).map(|(d, by)| d * by).sum::<u32>() % 11 == 0,
        _ => matches(r"^\d{13}$", &text) && digits.zip(0..).map(|(d, at)| d * (1 + at % 2 * 2)).sum::<u32>() % 10 == 0,
    }
}

fn is_card_number(text: &str) -> bool {
    let number = text.replace(|c: char| !c.is_ascii_digit(), "");
    let issuer = match number.len() {
        13 => "^4",
        14 => "^3(0[0-5]|6|8)",
        15 => "^(34|37|1800|2131)",
        16 => "^(35|4|5[1-5]|6011|65)",
        _ => return false,
    };
    let weighted = number.bytes().rev().zip(0..).map(|(digit, at)| u32::from(digit - b'0') << (at % 2));
    matches(issuer, &number) && weighted.map(|it| it / 10 + it % 10).sum::<u32>() % 10 == 0
}

/// An absolute URL or an absolute path, as Go's `ParseRequestURI` takes them.
pub(super) struct Url<'a> {
    pub scheme: &'a str,
    /// With its port.
    pub host: &'a str,
}

impl<'a> Url<'a> {
    pub fn parse(text: &'a str) -> Option<Self> {
        let with_scheme = text.split_once(':').filter(|(scheme, _)| matches("^[A-Za-z][A-Za-z0-9+.-]*$", scheme));
        let (scheme, rest) = with_scheme.unwrap_or(("", text));
        let rest = rest.split('?').next()?;
        if text.contains(|c: char| c.is_ascii_control()) {
            return None;
        }
        if !rest.starts_with('/') {
            return (text == "*" || !scheme.is_empty()).then_some(Self { scheme, host: "" });
        }
        let authority = rest.strip_prefix("//").filter(|_| !scheme.is_empty()).unwrap_or_default().split('/').next()?;
        let (user, host) = authority.rsplit_once('@').unwrap_or(("", authority));
        let is_valid = matches(r"^([^%]|%[[:xdigit:]]{2})*$", rest)
            && matches(r"^[\w.:~!$&'()*+,;=%@-]*$", user)
            && matches(r#"^([\w.:~!$&'()*+,;=\[\]<>"-]|[^\x00-\x7f]|%25|%[89a-fA-F].)*$"#, host)
            && matches(r"^(\[.*\](:\d*)?|[^\[:][^:]*|([^\[].*)?:\d*|)$", host);
        is_valid.then_some(Self { scheme, host })
    }
}
