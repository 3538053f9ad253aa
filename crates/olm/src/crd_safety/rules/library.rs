//! The functions that Kubernetes adds to CEL. A rule that calls one that is not here cannot be evaluated.

use std::cmp::Ordering;
use std::net::IpAddr;

use cel::common::functions::Function;
use cel::common::types::{CelBool, CelInt, CelList, CelString, DYN_TYPE, LIST_TYPE};
use cel::common::value::{CowVal, Val};
use cel::{DeclarationError, Env, ExecutionError};

use super::budget::pattern;
use super::values::Measure;
use crate::crd_safety::formats::{self, Url};

/// Takes the place of `matches`, which does not read Go's patterns.
pub(super) const MATCHES: &str = "@matches";
const BILLION: i128 = 1_000_000_000;

type Args<'b, 'v> = [CowVal<'b, 'v>];
type Answer<'b, 'v> = Result<CowVal<'b, 'v>, ExecutionError>;

/// The API server has checked each rule's types, so a URL or an address can stay a string.
const GLOBAL: &[(&str, usize, Function)] = &[
    (MATCHES, 2, |args| truth(pattern(text(&args, 1)?, text(&args, 0)?)?.is_match(text(&args, 0)?))),
    ("duration", 1, |args| valid(formats::go_duration(text(&args, 0)?).map(Measure::Duration))),
    ("timestamp", 1, |args| valid(Measure::timestamp(text(&args, 0)?))),
    ("isURL", 1, |args| truth(Url::parse(text(&args, 0)?).is_some())),
    ("url", 1, |args| url(&args).and(string(text(&args, 0)?))),
    ("isIP", 1, |args| truth(address(text(&args, 0)?).is_some())),
    ("ip", 1, |args| valid(address(text(&args, 0)?).map(|it| CelString::from(it.to_string())))),
    ("isCIDR", 1, |args| truth(formats::cidr(text(&args, 0)?).is_some_and(is_plain))),
    ("isQuantity", 1, |args| truth(quantity(text(&args, 0)?)?.is_some())),
    ("quantity", 1, |args| valid(quantity(text(&args, 0)?)?)),
    ("sets.contains", 2, |args| truth(includes(items(&args, 0)?, items(&args, 1)?))),
    ("sets.equivalent", 2, |args| {
        let (a, b) = (items(&args, 0)?, items(&args, 1)?);
        truth(includes(a, b) && includes(b, a))
    }),
    ("sets.intersects", 2, |args| {
        let (a, b) = (items(&args, 0)?, items(&args, 1)?);
        truth(a.chunks(1).any(|one| includes(b, one)))
    }),
];

/// The count leaves out the receiver.
const METHODS: &[(&str, usize, Function)] = &[
    ("find", 1, |args| {
        let text = (text(&args, 0)?, text(&args, 1)?);
        string(pattern(text.1, text.0)?.find(text.0).map_or("", |found| found.as_str()))
    }),
    ("getScheme", 0, |args| string(&url(&args)?.scheme.to_lowercase())),
    ("getHost", 0, |args| string(url(&args)?.host)),
    ("getHostname", 0, |args| string(host_and_port(url(&args)?.host).0)),
    ("getPort", 0, |args| string(host_and_port(url(&args)?.host).1)),
    ("family", 0, |args| integer(if text(&args, 0)?.contains(':') { 6 } else { 4 })),
    ("getHours", 0, |args| whole_units(&args, 3600 * BILLION)),
    ("getMinutes", 0, |args| whole_units(&args, 60 * BILLION)),
    ("getSeconds", 0, |args| whole_units(&args, BILLION)),
    ("compareTo", 1, |args| integer(order(at(&args, 0)?, at(&args, 1)?)? as i128)),
    ("isGreaterThan", 1, |args| truth(order(at(&args, 0)?, at(&args, 1)?)?.is_gt())),
    ("isLessThan", 1, |args| truth(order(at(&args, 0)?, at(&args, 1)?)?.is_lt())),
    ("isSorted", 0, |args| {
        let items = items(&args, 0)?;
        let mut pairs = items.iter().zip(items.iter().skip(1));
        truth(pairs.try_fold(true, |sorted, (a, b)| order(a.as_ref(), b.as_ref()).map(|it| sorted && it.is_le()))?)
    }),
    ("min", 0, |args| extreme(&args, Ordering::Less)),
    ("max", 0, |args| extreme(&args, Ordering::Greater)),
    ("sum", 0, |args| {
        let Some((first, rest)) = items(&args, 0)?.split_first() else { return integer(0) };
        let mut sum = first.clone_as_boxed();
        for item in rest {
            let next = sum.as_adder().ok_or_else(unknown)?.add(item.as_ref())?.into_owned();
            sum = next;
        }
        Ok(CowVal::Owned(sum))
    }),
];

pub(super) fn environment() -> Result<Env, DeclarationError> {
    let (mut env, any) = (Env::stdlib(), |count| (0..count).map(|_| DYN_TYPE).collect());
    cel::extensions::strings(&mut env)?;
    cel::extensions::lists(&mut env)?;
    for &(name, count, function) in GLOBAL {
        env.add_overload(name, name, any(count), function)?;
    }
    for &(name, count, function) in METHODS {
        env.add_member_overload(name, name, DYN_TYPE, any(count), function)?;
    }
    env.add_member_overload("indexOf", "list.indexOf", LIST_TYPE, vec![DYN_TYPE], |args| {
        let wanted = at(&args, 1)?;
        integer(items(&args, 0)?.iter().position(|item| item.equals(wanted)).map_or(-1, |at| at as i128))
    })?;
    Ok(env)
}

/// For what ferry cannot compute.
fn unknown() -> ExecutionError {
    ExecutionError::no_such_overload("", Vec::new())
}

/// For what the API server cannot compute either.
fn invalid() -> ExecutionError {
    ExecutionError::function_error("", "invalid argument")
}

fn at<'a, 'v>(args: &'a Args<'_, 'v>, at: usize) -> Result<&'a (dyn Val + 'v), ExecutionError> {
    args.get(at).map(AsRef::as_ref).ok_or_else(unknown)
}

fn text<'a>(args: &'a Args, index: usize) -> Result<&'a str, ExecutionError> {
    at(args, index)?.downcast_ref::<CelString>().map(CelString::inner).ok_or_else(unknown)
}

fn items<'a, 'v>(args: &'a Args<'_, 'v>, index: usize) -> Result<&'a [Box<dyn Val + 'v>], ExecutionError> {
    at(args, index)?.downcast_ref::<CelList>().map(CelList::inner).ok_or_else(unknown)
}

fn url<'a>(args: &'a Args) -> Result<Url<'a>, ExecutionError> {
    Url::parse(text(args, 0)?).ok_or_else(invalid)
}

fn valid<'b, 'v>(value: Option<impl Val + 'v>) -> Answer<'b, 'v> {
    value.map(CowVal::owned).ok_or_else(invalid)
}

fn truth<'b, 'v>(value: bool) -> Answer<'b, 'v> {
    Ok(CowVal::owned(CelBool::from(value)))
}

fn string<'b, 'v>(value: &str) -> Answer<'b, 'v> {
    Ok(CowVal::owned(CelString::from(value.to_owned())))
}

fn integer<'b, 'v>(value: i128) -> Answer<'b, 'v> {
    valid(i64::try_from(value).ok().map(CelInt::from))
}

fn order(a: &dyn Val, b: &dyn Val) -> Result<Ordering, ExecutionError> {
    a.as_comparer().ok_or_else(unknown)?.compare(b)
}

fn includes<'v>(all: &[Box<dyn Val + 'v>], some: &[Box<dyn Val + 'v>]) -> bool {
    some.iter().all(|wanted| all.iter().any(|item| item.equals(wanted.as_ref())))
}

fn extreme<'b, 'v>(args: &Args<'b, 'v>, side: Ordering) -> Answer<'b, 'v> {
    let (mut best, rest) = items(args, 0)?.split_first().ok_or_else(invalid)?;
    for item in rest {
        if order(item.as_ref(), best.as_ref())? == side {
            best = item;
        }
    }
    Ok(CowVal::Owned(best.clone_as_boxed()))
}

fn whole_units<'b, 'v>(args: &Args, unit: i128) -> Answer<'b, 'v> {
    match at(args, 0)?.downcast_ref::<Measure>() {
        Some(Measure::Duration(nanoseconds)) => integer(nanoseconds / unit),
        _ => Err(unknown()),
    }
}

fn host_and_port(host: &str) -> (&str, &str) {
    let (name, port) = host.rsplit_once(':').filter(|_| !host.ends_with(']')).unwrap_or((host, ""));
    (name.trim_matches(['[', ']']), port)
}

fn address(text: &str) -> Option<IpAddr> {
    text.parse().ok().filter(|address| is_plain(*address))
}

/// Kubernetes refuses an IPv4 address that is written as IPv6.
fn is_plain(address: IpAddr) -> bool {
    address == address.to_canonical()
}

/// `None` if it is no quantity, and an error if it is too large or too fine for ferry.
fn quantity(text: &str) -> Result<Option<Measure>, ExecutionError> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (number, suffix) =
        unsigned.split_at(unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len()));
    let step = |names: &[&str]| names.iter().position(|name| *name == suffix).and_then(|at| u32::try_from(at).ok());
    let exponent = suffix.strip_prefix(['e', 'E']).and_then(|digits| digits.parse::<i16>().ok());
    let factor = if let Some(step) = step(&["n", "u", "m", "", "k", "M", "G", "T", "P", "E"]) {
        Some(1000_i128.pow(step))
    } else if let Some(step) = step(&["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"]) {
        Some(1024_i128.pow(step) * BILLION)
    } else if let Some(exponent) = exponent {
        u32::try_from(i32::from(exponent) + 9).ok().and_then(|exponent| 10_i128.checked_pow(exponent))
    } else {
        return Ok(None);
    };
    if text.is_empty() || number.matches('.').count() > 1 {
        return Ok(None);
    }
    let size = factor.and_then(|factor| formats::scaled(number, factor)).ok_or_else(unknown)?;
    Ok(Some(Measure::Quantity(if text.starts_with('-') { -size } else { size })))
}
