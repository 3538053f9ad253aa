//! HTML in which text stays text.

use ferry_report::printable;

/// Markup. Text becomes markup only through [`text`], which escapes it.
#[derive(Default)]
pub(super) struct Html(pub String);

pub(super) fn text(value: impl ToString) -> Html {
    let escapes = [('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;"), ('"', "&quot;")];
    let line = printable(&value.to_string()).into_owned();
    Html(escapes.into_iter().fold(line, |text, (from, to)| text.replace(from, to)))
}

/// `open` is a tag's name, with its attributes if it has any.
pub(super) fn tag(open: &'static str, children: impl IntoIterator<Item = Html>) -> Html {
    let name = open.split(' ').next().unwrap_or_default();
    Html(format!("<{open}>{}</{name}>\n", children.into_iter().map(|child| child.0).collect::<String>()))
}

pub(super) fn leaf(open: &'static str, value: impl ToString) -> Html {
    tag(open, [text(value)])
}

/// A sentence in which backticks mark names.
pub(super) fn prose(open: &'static str, sentence: &str) -> Html {
    let part = |(at, part): (usize, &str)| match at % 2 {
        1 => Html(format!("<code>{}</code>", text(part).0)),
        _ => Html(Vec::from_iter(part.split('\n').map(|line| text(line).0)).join("\n")),
    };
    tag(open, sentence.split('`').enumerate().map(part))
}

pub(super) fn section(title: impl ToString, body: Html) -> Html {
    tag("section", [leaf("h2", title), body])
}

pub(super) fn table<const N: usize>(heads: [&str; N], rows: impl Iterator<Item = [Html; N]>) -> Html {
    let head = tag("thead", [tag("tr", heads.map(|head| leaf("th", head)))]);
    tag("table", [head, tag("tbody", rows.map(|cells| tag("tr", cells)))])
}

/// A link to the [`target`] with this number.
pub(super) fn link(number: usize, value: impl ToString) -> Html {
    Html(format!("<a href=#p{number}>{}</a>", text(value).0))
}

pub(super) fn target(number: usize, children: impl IntoIterator<Item = Html>) -> Html {
    Html(format!("<article id=p{number}>{}</article>\n", String::from_iter(children.into_iter().map(|child| child.0))))
}
