//! The installer against a real API server and real registries.
#![allow(clippy::unwrap_used, clippy::panic)]

mod access;
mod bootstrap;
mod corpus;
mod dependencies;
mod install;
mod recovery;
mod site;
mod update;

use site::Site;

/// A cluster takes long to start, so these share one. Each has its own catalog, packages and namespace.
#[test]
fn on_an_api_server() {
    let Some(mut site) = Site::start() else { return };
    site.run_together(&[
        ("installs_from_the_mirror", install::installs_from_the_mirror),
        ("refuses_before_any_change", install::refuses_before_any_change),
        ("one_owner", install::one_owner),
        ("webhooks", install::webhooks),
        ("follows_the_spec", install::follows_the_spec),
        ("keeps_or_deletes_data", install::keeps_or_deletes_data),
        ("invalid_specs", install::invalid_specs),
        ("nothing_slips_past_a_policy", access::nothing_slips_past_a_policy),
    ]);
    site.run_together(&[
        ("one_edge_at_a_time", update::one_edge_at_a_time),
        ("manual_and_pinned", update::manual_and_pinned),
        ("rolls_back", update::rolls_back),
        ("guards_crds", update::guards_crds),
        ("come_and_go", dependencies::come_and_go),
        ("cycles_and_deadlocks", dependencies::cycles_and_deadlocks),
        ("private_mirror", access::private_mirror),
        ("signature_policy", access::signature_policy),
        ("broken_catalog", recovery::broken_catalog),
    ]);
    recovery::restarts(&mut site);
    bootstrap::applies_the_installer(&site);
}
