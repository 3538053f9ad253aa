//! Small pieces of wording.

use std::borrow::Cow;
use std::fmt;

/// Whether `c` could move a terminal's cursor, start a new line, reorder the text around it or hide in it. That covers
/// all that YAML forbids. The two joiners are left alone, since Persian and emoji need them.
fn is_unprintable(c: char) -> bool {
    let reorders = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{2028}'..='\u{202e}');
    let hides = matches!(c, '\u{200b}' | '\u{2060}'..='\u{206f}' | '\u{feff}' | '\u{e0000}'..='\u{e007f}');
    c.is_control() || reorders || hides || matches!(c, '\u{fff9}'..='\u{fffb}' | '\u{fffe}' | '\u{ffff}')
}

/// `text` with `escape` applied to each character that is not safe to show.
pub fn escape_unprintable(text: &str, escape: impl Fn(char) -> String) -> Cow<'_, str> {
    if !text.contains(is_unprintable) {
        return text.into();
    }
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if is_unprintable(c) { escaped.push_str(&escape(c)) } else { escaped.push(c) }
    }
    escaped.into()
}

/// `text` as one line that is safe to show.
pub fn printable(text: &str) -> Cow<'_, str> {
    escape_unprintable(text, |c| c.escape_default().to_string())
}

/// Writes exactly one line, whatever its parts hold. Use it in place of `writeln!` for text that others wrote.
pub fn write_line(f: &mut impl fmt::Write, line: impl fmt::Display) -> fmt::Result {
    writeln!(f, "{}", printable(&line.to_string()))
}

/// `text` as one word of a command that someone will paste into a shell.
pub fn shell_word(text: impl fmt::Display) -> String {
    let text = text.to_string();
    if text.contains(is_unprintable) {
        // Only `$'…'` spells such a character without holding it. Octal escapes have a fixed length in every shell.
        let octal = |c: char| c.to_string().bytes().map(|byte| format!("\\{byte:03o}")).collect();
        return format!("$'{}'", escape_unprintable(&text.replace('\\', r"\\").replace('\'', r"\047"), octal));
    }
    let is_plain = !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || "@%+=:,./_-".contains(c));
    if is_plain { text } else { format!("'{}'", text.replace('\'', r"'\''")) }
}

/// The candidate that `word` most likely misspells or abbreviates, if any is close.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    // Edit distance is quadratic, and no name is this long.
    const LONGEST: usize = 256;
    let word = word.to_lowercase();
    let score = |candidate: &str| {
        let candidate = candidate.to_lowercase();
        let distance = strsim::osa_distance(&word, &candidate);
        let (typed, known) = (word.chars().count(), candidate.chars().count());
        let misspelt = distance <= typed.max(known).div_ceil(3) && distance < typed;
        let part = typed.min(known) >= 3 && (candidate.contains(&word) || word.contains(&candidate));
        (misspelt || part).then_some((!misspelt, distance))
    };
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().max(word.len()) <= LONGEST)
        .filter_map(|candidate| Some((score(candidate)?, candidate)))
        .min()
        .map(|(_, candidate)| candidate)
}

/// `1 image`, `2 images`, `3 dependencies`.
pub fn count(number: usize, noun: &str) -> String {
    match noun.strip_suffix('y') {
        _ if number == 1 => format!("1 {noun}"),
        Some(stem) if !stem.ends_with(['a', 'e', 'o', 'u']) => format!("{number} {stem}ies"),
        _ if noun.ends_with(['s', 'x']) || noun.ends_with("ch") => format!("{number} {noun}es"),
        _ => format!("{number} {noun}s"),
    }
}

/// `a, b, c and 4 more`, on one line.
pub fn some_of(items: impl IntoIterator<Item = impl fmt::Display>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown = items.by_ref().take(most).map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    let shown = printable(&shown).into_owned();
    match items.count() {
        0 => shown,
        more => format!("{shown} and {more} more"),
    }
}

/// A number of bytes, shown in binary units.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const UNITS: [&str; 7] = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
        match self.0.max(1).ilog(1024) {
            0 => f.pad(&format!("{} B", self.0)),
            power => f.pad(&format!("{:.1} {}", self.0 as f64 / 1024u64.pow(power) as f64, UNITS[power as usize])),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nearest_takes_typos_and_parts_but_not_strangers() {
        let names = ["etcd", "minVersion", "maxVersion", "strimzi-kafka-operator"];
        assert_eq!(nearest("ectd", names), Some("etcd"));
        assert_eq!(nearest("min_version", names), Some("minVersion"));
        assert_eq!(nearest("strimzi", names), Some("strimzi-kafka-operator"));
        assert_eq!(nearest("postgres", names), None);
        assert_eq!(nearest("数据库操作", names), None);
    }

    #[test]
    fn a_shell_word_is_quoted_only_where_it_must_be() {
        let words = ["docker://host:5000/a_b", "", "my disk", "$(x)'s"].map(shell_word);
        assert_eq!(words, ["docker://host:5000/a_b", "''", "'my disk'", r"'$(x)'\''s'"]);
    }

    #[test]
    fn a_shell_reads_back_a_word_that_cannot_be_shown() {
        let text = "a\n1'; echo \\n $(x)\u{9b}\u{202e}é";
        let word = shell_word(text);
        assert_eq!(printable(&word), word);
        let echoed = std::process::Command::new("bash").args(["-c", &format!("printf %s {word}")]).output().unwrap();
        assert_eq!(echoed.stdout, text.as_bytes());
    }

    #[test]
    fn sizes_and_counts_read_well() {
        assert_eq!([0, 1023, 1536, u64::MAX].map(|n| Size(n).to_string()), ["0 B", "1023 B", "1.5 KiB", "16.0 EiB"]);
        assert_eq!([count(1, "key"), count(2, "key"), count(0, "dependency")], ["1 key", "2 keys", "0 dependencies"]);
        assert_eq!(some_of(1..=5, 2), "1, 2 and 3 more");
    }
}
