//! Pins the images that a chart or plain manifests name.

use std::collections::BTreeMap;

use ferry_archive::lock::GapKind;
use ferry_oci::Digest;
use ferry_report::{Code, Finding, some_of};
use futures::future::{join, join_all};

use crate::charts::ChartImages;
use crate::gather::{Gatherer, Need, Outcome, Subject};

impl Gatherer<'_> {
    /// Each keeps its name, as nodes may pull it through their mirror rules.
    pub async fn named_by(&self, name: String, images: &ChartImages) -> Vec<Need> {
        let (subject, hosts) = (&Subject { name, ..Subject::default() }, images.hosts());
        let declared = images.declared.iter().map(|(spelling, (reference, place))| {
            self.need(spelling, reference, &subject.pins, format!("needed by {} in {place}", subject.name))
        });
        let candidates =
            images.candidates.iter().map(|it| self.found(subject, it, hosts.contains(it.reference.host())));
        let (declared, candidates) = join(join_all(declared), join_all(candidates)).await;
        declared.into_iter().chain(candidates).map(|need| Need { keeps_name: true, ..need }).collect()
    }
}

/// By spelling.
pub fn pins(needs: &[Need]) -> BTreeMap<String, Digest> {
    needs.iter().filter_map(|need| Some((need.spelling.clone(), need.pinned()?.digest))).collect()
}

/// Why what names these images cannot be installed from this transfer.
pub fn obstacle(needs: &[Need], findings: &[Finding]) -> Option<String> {
    let missing = needs.iter().find_map(Need::obstacle);
    missing.or_else(|| findings.iter().find(|finding| finding.is_error()).map(Finding::one_line))
}

pub fn omissions(needs: &[Need]) -> Vec<Finding> {
    let kinds = [
        (GapKind::Blocked, "`blockedImages` leaves out", "what needs them will not run"),
        (GapKind::Candidate, "it also names, and ferry leaves out,", "list any that you need under `additionalImages`"),
    ];
    let warning = |(kind, what, hint)| {
        let left_out = needs.iter().filter(|need| matches!(&need.outcome, Outcome::Gap(gap) if gap.kind == kind));
        let names: Vec<_> = left_out.map(|need| &need.spelling).collect();
        (!names.is_empty())
            .then(|| Finding::warning(Code::ImageLeftOut, format!("{what} {}", some_of(names, 10))).hint(hint))
    };
    kinds.into_iter().filter_map(warning).collect()
}
