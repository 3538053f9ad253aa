//! The report as one web page that needs no other file and runs no script.

mod markup;
mod review;

use std::collections::HashMap;

use ferry_report::{Code, Finding, Size, count, some_of};
use ferry_trust::Verdict;

use self::markup::{Html, leaf, prose, section, table, tag};
use crate::{Answer, Report};

const HEAD: &str = concat!(
    "<!doctype html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n",
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">\n",
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<style>\n",
    include_str!("report.css"),
    "</style>\n",
);

fn answer(answer: Answer) -> Html {
    match answer {
        Answer::Yes => leaf("td class=yes", answer),
        Answer::No => leaf("td class=no", answer),
        Answer::Partly | Answer::Unchecked => leaf("td class=unchecked", answer),
    }
}

pub(crate) fn page(report: &Report) -> String {
    let title =
        report.archive.as_ref().map_or("ferry verification".into(), |a| format!("ferry verification of set {}", a.set));
    let questions = report.questions().map(|(name, question)| {
        tag(
            "tr",
            [
                leaf("th", name),
                answer(question.answer),
                tag("td", question.summary.iter().map(|line| prose("div", line))),
            ],
        )
    });
    let (errors, warnings): (Vec<_>, Vec<_>) = report.findings().partition(|finding| finding.is_error());
    let body = [
        leaf("h1", &title),
        leaf(if report.ok { "p class='verdict yes'" } else { "p class='verdict no'" }, &report.verdict),
        tag("table class=facts", questions),
        findings("error", &errors),
        report.review.as_ref().map(review::decisions).unwrap_or_default(),
        archive(report),
        findings("warning", &warnings),
        report.review.as_ref().map(review::packages).unwrap_or_default(),
        report.review.as_ref().map(review::contents).unwrap_or_default(),
        bundles(report),
        images(report),
        leaf(
            "footer",
            format!("Checked by ferry {} with no network. Exit code {}.", env!("CARGO_PKG_VERSION"), report.exit_code),
        ),
    ];
    format!("{HEAD}{}{}</html>\n", leaf("title", title).0, tag("body", body).0)
}

fn findings(noun: &str, findings: &[&Finding]) -> Html {
    let item = |finding: &&Finding| {
        let causes = finding.causes.iter().map(|cause| prose("div", cause));
        let hint = finding.hint.iter().map(|hint| prose("div class=hint", &format!("Hint: {hint}")));
        let open = if finding.is_error() { "li class=error" } else { "li class=warning" };
        tag(open, [prose("strong", &finding.message)].into_iter().chain(causes).chain(hint))
    };
    if findings.is_empty() {
        Html::default()
    } else {
        section(count(findings.len(), noun), tag("ul", findings.iter().map(item)))
    }
}

fn archive(report: &Report) -> Html {
    let Some(archive) = &report.archive else { return Html::default() };
    let mut rows = vec![
        (
            "Size",
            format!("{} in {} ({} bytes)", Size(archive.size), count(archive.volumes as usize, "volume"), archive.size),
        ),
        ("Content id", archive.content_id.to_string()),
        ("Signing key", report.signer.as_ref().map_or("none was proven".into(), |signer| signer.digest.to_string())),
        ("Policy", report.policy.map_or("none was given".into(), |policy| policy.to_string())),
    ];
    rows.extend(archive.delta.iter().flat_map(|delta| &delta.bases).map(|base| ("Builds on", base.to_string())));
    section(
        "Archive",
        tag(
            "table class=facts",
            rows.into_iter().map(|(name, value)| tag("tr", [leaf("th", name), leaf("td", value)])),
        ),
    )
}

fn bundles(report: &Report) -> Html {
    if report.bundles.is_empty() {
        return Html::default();
    }
    let rows = report.bundles.iter().map(|bundle| {
        let is_unread = bundle.findings.contains(&Code::ContentUnreadable);
        [
            leaf("td", &bundle.package),
            leaf("td", &bundle.version),
            leaf("td", bundle.channels.join(", ")),
            leaf("td", bundle.catalog.as_ref().map(ToString::to_string).unwrap_or_default()),
            answer(if bundle.installs {
                Answer::Yes
            } else if is_unread {
                Answer::Unchecked
            } else {
                Answer::No
            }),
            leaf("td", some_of(&bundle.findings, 10)),
        ]
    });
    section(
        count(report.bundles.len(), "bundle"),
        table(["Package", "Version", "Channels", "Catalog", "Installs", "Findings"], rows),
    )
}

fn images(report: &Report) -> Html {
    if report.images.is_empty() {
        return Html::default();
    }
    let verdicts = report.publishers.iter().flatten();
    // By name alone, since the policy judged a catalog under the digest that it had before it was rebuilt.
    let by_name: HashMap<_, _> = verdicts.clone().map(|verdict| (&verdict.image, verdict)).collect();
    let exact: HashMap<_, _> = verdicts.map(|verdict| ((&verdict.image, verdict.digest), verdict)).collect();
    let rows = report.images.iter().map(|image| {
        let publisher = match (exact.get(&(&image.reference, image.digest)), by_name.get(&image.reference)) {
            (Some(verdict), _) => publisher(verdict, ""),
            (None, Some(verdict)) => publisher(verdict, "source catalog: "),
            (None, None) => leaf("td class=unchecked", "not checked"),
        };
        let name = image.reference.tag().iter().fold(image.reference.name(), |name, tag| format!("{name}:{tag}"));
        [
            tag("td class=image", [leaf("div", name), leaf("code", image.digest)]),
            leaf("td class=size", Size(image.size)),
            publisher,
        ]
    });
    section(count(report.images.len(), "image"), table(["Image", "Size", "Publisher"], rows))
}

fn publisher(verdict: &Verdict, prefix: &str) -> Html {
    let signers: std::collections::BTreeSet<_> =
        verdict.signatures().iter().map(|signature| &signature.signer).collect();
    match signers.len() {
        _ if verdict.is_refused() => leaf("td class=no", format!("{prefix}refused by rule {}", verdict.rule)),
        0 => leaf("td class=unchecked", format!("{prefix}not checked, by rule {}", verdict.rule)),
        _ => leaf("td class=signed", format!("{prefix}{}", some_of(signers, 5))),
    }
}
