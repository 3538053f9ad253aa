//! The YAML reader against Go's rules.

use ferry_olm::yaml;
use ferry_testkit::{seeded, tool};
use proptest::prelude::*;
use serde_json::{Value, json};

fn read(text: &str) -> Result<Vec<Value>, yaml::Error> {
    yaml::parse_all(text.as_bytes())
}

#[test]
fn scalars_have_the_types_that_go_gives_them() {
    let cases = [
        ("yes", json!(true)),
        ("Off", json!(false)),
        ("'on'", json!("on")),
        ("0644", json!(420)),
        ("0x1F", json!(31)),
        ("089", json!(89)),
        ("1_000", json!(1000)),
        ("-7", json!(-7)),
        ("1.0", json!(1)),
        ("4.10", json!(4.1)),
        ("1e3", json!(1000)),
        ("1.2.3", json!("1.2.3")),
        ("12:30", json!("12:30")),
        ("2024-01-02T03:04:05Z", json!("2024-01-02T03:04:05Z")),
        ("2024-01-02", json!("2024-01-02")),
        ("=", json!("=")),
        ("~", json!(null)),
        ("!!str 5", json!("5")),
        ("!!binary aGk=", json!("hi")),
    ];
    for (text, expected) in cases {
        let document = format!("a: {text}\n");
        assert_eq!(read(&document).unwrap(), [json!({"a": expected})], "{text}");
    }
}

#[test]
fn keys_merge_repeat_and_become_text() {
    let text = "base: &base {a: 1, b: 1}\nuse:\n  <<: *base\n  b: 2\n  b: 3\n  on: 4\n  80: 5\n";
    assert_eq!(read(text).unwrap()[0]["use"], json!({"a": 1, "b": 3, "true": 4, "80": 5}));
}

#[test]
fn a_file_reads_the_same_however_it_was_saved() {
    let clean = "a: |\n  x\n  y\n---\nb: [1]\n";
    let utf16: Vec<u8> = format!("\u{feff}{clean}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let variants = [
        format!("\u{feff}{}", clean.replace('\n', "\r\n")).into_bytes(),
        format!("# licence\n%YAML 1.1\n---\n{clean}...\n---\n# nothing\n---").into_bytes(),
        br#" {"a": "x\ny\n"}{"b": [1]}"#.to_vec(),
        b"{\"a\": \"x\\ny\\n\"}\n---\n{b: [1]}".to_vec(),
        utf16,
    ];
    for variant in variants {
        assert_eq!(yaml::parse_all(&variant).unwrap(), [json!({"a": "x\ny\n"}), json!({"b": [1]})], "{variant:?}");
    }
}

#[test]
fn documents_and_errors_know_their_lines() {
    let read: Vec<_> = yaml::documents("a: 1\n---\n# b\nb: 2\n---\nc: 1\n  d: 2\n---\ne: 1\n").collect();
    let lines: Vec<_> = read.iter().map(|result| result.as_ref().map(|d| d.line).map_err(|e| e.line)).collect();
    assert_eq!(lines, [Ok(1), Ok(4), Err(7)]);
    assert_eq!(yaml::parse_all(b"{}\n{\n\"a\": ]").unwrap_err().line, 3);
    assert_eq!(yaml::parse_all(b"a: 1\nb: caf\xe9\n").unwrap_err().line, 2);
}

#[test]
fn versions_can_keep_their_spelling() {
    let document = yaml::documents(r#"{"max": 4.10, "count": 3}"#).keeping_spelling().next().unwrap().unwrap();
    assert_eq!(document.value, json!({"max": "4.10", "count": 3}));
}

#[test]
fn bombs_are_refused() {
    let levels = (1..12).map(|n| format!("a{n}: &a{n} [{}]\n", vec![format!("*a{}", n - 1); 9].join(",")));
    let laughs = format!("a0: &a0 lol\n{}", levels.collect::<String>());
    assert!(read(&laughs).unwrap_err().message.contains("aliases"));
    let chain: String = (1..500).map(|n| format!("a{n}: &a{n} [*a{}]\n", n - 1)).collect();
    assert!(read(&format!("a0: &a0 x\n{chain}")).unwrap_err().message.contains("nested"));
    for deep in ["[".repeat(100_000), "- ".repeat(100_000), "{\"a\":".repeat(100_000)] {
        assert!(read(&deep).is_err());
    }
    assert!(read(&format!("{{\"a\":[{}1]}}", "{},".repeat(500_000))).unwrap_err().message.contains("memory"));
}

/// Lines that are nearly YAML, as a broken file has them.
fn near_yaml() -> impl Strategy<Value = String> {
    let heads = ["a:", "b: ", "c: ", "- ", "- d: ", "- - ", "-", "", "", "", "'e': ", "\"f\":", "g h: ", "1: "];
    let tails = [
        "",
        "",
        "",
        "x",
        "x y ",
        "x: y",
        "x #c",
        "x#y",
        "#c",
        "|",
        "|-",
        ">",
        ">-",
        "|+",
        "'q'",
        "'q",
        "r'",
        "'it''s'",
        "\"q\"",
        "\"q\\",
        "\"q ",
        "\\ r\"",
        "r\" #c",
        "\"\\u00e9\\n\"",
        "{}",
        "[] #c",
        "5",
        "-5",
        "no",
        "\tx",
        "é",
        "-",
        "--- x",
        "a:b",
    ];
    let line = (
        prop::sample::select(vec![0, 0, 1, 2, 2, 2, 4, 4]),
        prop::sample::select(heads.to_vec()),
        prop::sample::select(tails.to_vec()),
    )
        .prop_map(|(indent, head, tail)| format!("{}{head}{tail}", " ".repeat(indent)));
    let start =
        prop::sample::select(vec!["", "k:\n", "k: |\n", "k: >\n  t\n", "k: t\n", "k: \"t\n", "k: 't\n", "- k:\n"]);
    (start, prop::collection::vec(line, 1..5), any::<bool>())
        .prop_map(|(start, lines, ended)| format!("{start}{}{}", lines.join("\n"), if ended { "\n" } else { "" }))
}

fn any_json() -> impl Strategy<Value = Value> {
    let tricky =
        prop::sample::select(vec!["yes", "n", "0644", "1e3", "1_0", "~", "", "<<", "0x1F", "0b1", "=", "1.0", "---"]);
    let text = prop_oneof![tricky.prop_map(str::to_owned), "[ a:#'\"\n\t\\\\é-]{0,12}"];
    let leaf = prop_oneof![
        text.clone().prop_map(Value::from),
        any::<i64>().prop_map(Value::from),
        any::<bool>().prop_map(Value::from)
    ];
    leaf.prop_recursive(3, 12, 3, move |inner| {
        prop_oneof![
            prop::collection::vec(inner.clone(), 0..3).prop_map(Value::from),
            prop::collection::btree_map(text.clone(), inner, 0..3).prop_map(|map| map.into_iter().collect()),
        ]
    })
}

/// Each string of up to three of these pieces, and some others, as a key, a value and an item.
fn awkward() -> Value {
    let pieces = [
        "a", "1", "0", ".", "e", "_", " ", "\n", "\t", "\r", ":", "-", "#", "'", "\"", "\\", "?", "\u{85}", "\u{9b}",
        "\u{a0}", "\u{2028}", "\u{feff}",
    ];
    let longer = |texts: &[String]| Vec::from_iter(texts.iter().flat_map(|it| pieces.map(|end| format!("{it}{end}"))));
    let mut texts = vec![String::new()];
    for _ in 0..3 {
        texts = [vec![String::new()], longer(&texts)].concat();
    }
    let words = "yes No ~ null = << .inf -.INF .NaN 0x1F 0o7 0b1 1e400 1.5e+3 190:20:30.15 2001-12-14 1.2.3 --flag \
        2001-12-14t21:59:43.10-05:00 2001-12-14T21:59:43Z \0 \x7f \u{202e} \u{fffe} \u{ffff} \u{e0041} 😀 a\n---\nb";
    texts.extend(words.split(' ').map(str::to_owned));
    texts.extend(('!'..='~').flat_map(|c| [format!("{c}"), format!("{c}a"), format!("a{c}")]));
    texts.extend(["2001-12-14 21:59:43.10 -5".to_owned(), "k".repeat(1100), "\u{9b}".repeat(200)]);
    let fields = Value::from_iter(texts.iter().map(|text| (text.clone(), text.clone())));
    let nested = json!([[["a\nb"], {}], {"k".repeat(1100): [{"a": []}], "l".repeat(1100): {"a": null}}]);
    json!({"fields": fields, "list": texts, "nested": nested, "numbers": [1e-7, 1.5e300, 0.5, -3]})
}

#[test]
fn other_readers_get_what_was_written() {
    let value = awkward();
    let text = yaml::to_string(&value).unwrap();
    assert!(text.split('\n').all(|line| ferry_report::printable(line) == line));
    assert!(read(&text) == Ok(vec![value.clone()]));

    let (Some(python), Some(kubectl)) = (tool("python3"), tool("kubectl")) else { return };
    let script = "import json, sys, yaml; json.dump(yaml.safe_load(sys.stdin.buffer), sys.stdout)";
    assert!(python.args(["-c", script]).stdin(text.as_str()).succeeds().json() == value);
    let object = format!("apiVersion: example.com/v1\nkind: Text\nmetadata: {{name: a}}\n{text}");
    let by_go = kubectl.line("label --local -f - a=b -o json").stdin(object).succeeds().json();
    assert!(value.as_object().unwrap().iter().all(|(key, written)| by_go[key] == *written));
}

proptest! {
    #![proptest_config(seeded(4000))]

#[test]
    fn a_broken_file_is_refused_at_one_of_its_lines(text in near_yaml()) {
        prop_assert!(read(&text).err().is_none_or(|error| (1..=text.lines().count() + 1).contains(&error.line)));
    }

    #[test]
    fn what_is_written_reads_back(value in any_json()) {
        let document = json!({"a": value});
        let text = yaml::to_stream(std::slice::from_ref(&document)).unwrap();
        prop_assert_eq!(read(&text), Ok(vec![document]), "{}", text);
    }
}
