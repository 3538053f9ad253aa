//! Whether the packages that operators subscribe to are in the transfer.

use ferry_olm::catalog::Catalog;
use ferry_olm::subscriptions::Mention;
use ferry_report::{Code, Finding};

use crate::bundle::Judged;

/// These are warnings: an operator names all that any site may use, and catalogs differ in what they have of it.
pub(crate) fn check(bundles: &mut [Judged], catalogs: &[&Catalog]) {
    let lacking = |mention: &Mention| {
        let packages = catalogs.iter().filter_map(|catalog| catalog.packages.get(&mention.package));
        packages.map(|package| mention.lacking_in(package)).min().unwrap_or_else(|| Some(mention.package.clone()))
    };
    for bundle in bundles.iter_mut().filter(|bundle| bundle.verdict.chosen) {
        let mentions = bundle.facts.iter().flat_map(|facts| &facts.mentions).filter(|mention| mention.is_certain);
        let causes = std::collections::BTreeSet::from_iter(mentions.filter_map(lacking));
        if !causes.is_empty() {
            let message = format!("{} may subscribe to what is not mirrored", bundle.label());
            let hint =
                "if your site needs one of these, name a catalog that has it and its dependencies under `operators`";
            bundle.findings.push(Finding::warning(Code::SubscriptionUnmet, message).some_causes(causes, 20).hint(hint));
        }
    }
}
