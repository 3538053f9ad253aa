//! The review's part of the page.

use ferry_report::{Size, count};

use super::markup::{Html, leaf, link, prose, section, table, tag, target, text};
use crate::review::{PackageChange, Review};

/// What needs a decision, which the page leads with.
pub(super) fn decisions(review: &Review) -> Html {
    let flagged = review.packages.iter().enumerate().filter(|(_, package)| !package.flags.is_empty());
    let rows = Vec::from_iter(flagged.map(|(at, package)| {
        let flags = package.flags.iter().map(|flag| leaf("span class=flag", flag));
        [tag("td", [link(at, &package.package)]), leaf("td", package.versions()), tag("td", flags)]
    }));
    let against =
        if review.is_first { "No earlier transfer was given with --base, so everything counts as new." } else { "" };
    let body = [
        tag("ul", review.concerns.iter().map(|concern| prose("li", concern))),
        if rows.is_empty() { Html::default() } else { table(["Package", "Versions", "Look at"], rows.into_iter()) },
        leaf("p class=hint", format!("{against} {}.", review.totals().join("; "))),
    ];
    section(review.headline(), tag("div", body))
}

pub(super) fn packages(review: &Review) -> Html {
    if review.packages.is_empty() {
        return Html::default();
    }
    let all = review.packages.iter().enumerate().map(|(at, it)| package(at, it));
    section(format!("Changes to {}", count(review.packages.len(), "package")), tag("div", all))
}

fn package(at: usize, package: &PackageChange) -> Html {
    let size = package.to.as_ref().map(|_| format!("{}; SBOMs for {} images", Size(package.new_bytes), package.sboms));
    let title = [
        text(format!("{} {} ", package.package, package.versions())),
        leaf("span class=hint", size.unwrap_or_default()),
    ];
    let rows = package.details().into_iter().map(|(label, lines)| {
        let line = |(danger, line): (Option<_>, String)| match danger {
            Some(danger) => tag("div", [leaf("span class=flag", danger), text(line)]),
            None => leaf("div", line),
        };
        tag("tr", [leaf("th", label), tag("td", lines.into_iter().map(line))])
    });
    target(at, [tag("h3", title), tag("table class='facts changes'", rows)])
}

/// Releases, charts and gaps. The page has its own tables of bundles and images.
pub(super) fn contents(review: &Review) -> Html {
    let sections =
        review.contents.sections().into_iter().filter(|(title, _)| ["releases", "charts", "left out"].contains(title));
    let rows = sections
        .map(|(title, lines)| tag("tr", [leaf("th", title), tag("td", lines.iter().map(|line| leaf("div", line)))]));
    let rows = Vec::from_iter(rows);
    if rows.is_empty() { Html::default() } else { section("Other changes", tag("table class='facts changes'", rows)) }
}
