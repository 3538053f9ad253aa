//! Several installers at once, as processes beside an API server.

use std::thread::sleep;
use std::time::Duration;

use ferry_testkit::{Program, Running, eventually, tool};
use serde_json::{Value, json};

use crate::discovery;
use crate::site::{Site, assert_has, problems, ready, text};

struct Replica {
    running: Running,
    address: String,
}

impl Replica {
    fn start(site: &Site, name: &str) -> Self {
        let line = "run --leader-elect --ready-address 127.0.0.1:0 --catalog-address 127.0.0.1:0 --anonymous-catalogs";
        let mut running = site.command(line).env("POD_NAME", name).spawn();
        let logged: Value = serde_json::from_str(&running.wait_for("serving probes")).unwrap();
        Self { running, address: text(&logged["address"]).to_owned() }
    }

    fn get(&self, curl: &Program, path: &str) -> String {
        curl.clone().line(format!("-fsS http://{}{path}", self.address)).succeeds().stdout
    }

    fn wait_for_metric(&self, curl: &Program, line: &str) {
        eventually(line, || Some(self.get(curl, "/metrics")).filter(|it| !it.contains(line)).map_or(Ok(()), Err));
    }
}

fn holder(site: &Site) -> Value {
    site.node.get("lease/ferry-installer -n ferry-system").unwrap()["spec"]["holderIdentity"].take()
}

#[test]
fn one_leads_and_hands_over() {
    let Some(site) = &mut Site::start() else { return };
    let Some(curl) = tool("curl") else { return };
    site.installer = None;
    site.node.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "ferry-system"}}));
    let mut first = Replica::start(site, "first");
    first.running.wait_for("the installer is running");
    let mut second = Replica::start(site, "second");
    site.offer("relay", [ready("relay", "1.0.0"), ready("relay", "2.0.0")]);
    site.extension("relay", json!({"version": "1.0.0"}));
    assert_eq!(problems(&site.wait_for("relay", "Installed")), "null");
    assert_eq!(holder(site), "first");
    first.wait_for_metric(&curl, r#"ferry_extension_condition{name="relay",type="Ready",reason="Installed"} 1"#);
    let metrics = ["ferry_leader 1", r#"ferry_catalog_packages{name="relay"} 1"#, "process_resident_memory_bytes"];
    assert_has(first.get(&curl, "/metrics"), &metrics);
    assert_has(second.get(&curl, "/metrics"), &["ferry_leader 0"]);
    assert_eq!([second.get(&curl, "/healthz"), second.get(&curl, "/readyz")], ["ok\n", "ok\n"]);
    second.running.output().never_says("relay");

    first.running.signal("TERM");
    for line in first.running.wait().exited(0).stderr.lines() {
        assert!(serde_json::from_str::<Value>(line).unwrap()["level"].is_string(), "{line}");
    }
    assert_ne!(holder(site), "first");
    site.extension("relay", json!({}));
    site.wait_at("relay", "2.0.0", "Installed");
    assert_eq!(holder(site), "second");
    let base = site.node.get("catalog/relay").unwrap()["status"]["urls"]["base"].take();
    discovery::curl(site, &format!("{}/api/v1/all", text(&base)), &[]).unwrap().stdout_has("relay.v2.0.0");

    site.node
        .kubectl(r#"patch lease ferry-installer -n ferry-system -p {"spec":{"holderIdentity":"third"}}"#)
        .succeeds();
    second.running.wait_for("lost the lease");
    second.running.wait().exited(1);

    // That holder's clock is years behind, but it renews. Then it dies with its clock years ahead.
    let renew = |time: String| {
        let patch = json!({"spec": {"renewTime": time, "leaseDurationSeconds": 8}});
        site.node.kubectl("patch lease ferry-installer -n ferry-system -p").arg(patch.to_string()).succeeds();
    };
    renew("2001-01-01T00:00:00.000000Z".to_owned());
    let mut fourth = Replica::start(site, "fourth");
    for second in 1..=5 {
        sleep(Duration::from_secs(2));
        renew(format!("2001-01-01T00:00:0{second}.000000Z"));
    }
    assert_eq!(holder(site), "third");
    renew("2999-01-01T00:00:00.000000Z".to_owned());
    fourth.running.wait_for("the installer is running");
    drop(fourth);
    site.restart();
}
