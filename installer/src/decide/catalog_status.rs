//! What a Catalog's status says.

use ferry_olm::catalog::Fault;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::ResourceExt;

use super::catalogs::CatalogState;
use crate::api::{Catalog, CatalogStatus, CatalogUrls, Conditions, Problem, Reason, conditions};

/// `url` is where the installer serves catalogs, if it does.
pub fn status(catalog: &Catalog, known: &CatalogState, url: Option<&str>, now: Timestamp) -> CatalogStatus {
    let before = catalog.status.clone().unwrap_or_default();
    let builder = Conditions { before: &before.conditions, generation: catalog.metadata.generation, now };
    let packages = known.content.as_ref().map(|content| content.catalog.packages.len());
    let ready = match (&known.problem, &known.content) {
        (None, _) => {
            let trust = match known.content.as_ref().filter(|content| content.accepted.policy.is_some()) {
                None => "No signature policy applies.",
                Some(content) if content.is_signed => "Its signature meets the policy.",
                Some(_) => "The signature policy accepts it unchecked.",
            };
            let offers = ferry_report::count(packages.unwrap_or(0), "package");
            builder.set("Ready", true, &Reason::Loaded, &format!("It offers {offers}. {trust}"))
        }
        (Some(problem), None) => builder.set("Ready", false, &problem.reason, &problem.to_string()),
        (Some(problem), Some(content)) => {
            let unchecked = if content.is_signed { "" } else { ", with no signature checked" };
            let message = format!("{problem} The last good content stays in use{unchecked}.");
            builder.set("Ready", false, &problem.reason, &message)
        }
    };
    let faults = known.content.iter().flat_map(|content| &content.catalog.faults);
    let fault = |fault: &Fault| Problem {
        object: fault.package.as_ref().map(|package| format!("Package/{package}")),
        ..Problem::new(Reason::CatalogFault, fault.to_string())
    };
    let unspooled = known.content.iter().filter_map(|content| content.unspooled.as_ref()).map(|error| {
        let message = format!(
            "cannot keep it in the temporary folder: {error}. Installs work, but it is not served and its Packages lack \
             descriptions. Make room there, or set TMPDIR, and restart the installer."
        );
        Problem::new(Reason::NoDiskSpace, message)
    });
    let base = url.map(|url| format!("{url}/catalogs/{}", catalog.name_any()));
    CatalogStatus {
        conditions: vec![ready],
        observed_generation: catalog.metadata.generation,
        image: known.content.as_ref().map(|content| content.image.to_string()).or(before.image),
        last_unpacked: known.content.as_ref().map(|content| Time(content.since)).or(before.last_unpacked),
        urls: base.filter(|_| known.content.is_some()).map(|base| CatalogUrls { base }),
        packages: packages.and_then(|packages| packages.try_into().ok()),
        problems: conditions::bounded(unspooled.chain(faults.map(fault))),
    }
}
