//! The installer as `bootstrap` runs it: in pods, through a second bootstrap, a dead leader and outages.

use ferry_testkit::{Node, Program, condition, eventually};
use serde_json::{Value, json};

use crate::pods::{Pods, sleeper};
use crate::site::{Site, assert_has, installer, text};

const PODS: &str = "pods -n ferry-system -l app.kubernetes.io/name=ferry-installer";

#[test]
fn outlasts_its_leader_and_outages() {
    let Some(pods) = &mut Pods::start() else { return };
    pods.kill_installer();
    let (site, node) = (&pods.site, &pods.site.node);
    let versions = ["1.0.0", "2.0.0", "3.0.0", "4.0.0", "5.0.0"];
    pods.offer("relay", versions[..4].iter().map(|version| sleeper("relay", version)));
    site.extension("relay", json!({"version": "1.0.0"}));
    grows_from_one_replica(site);

    let running = node.list(PODS);
    assert_eq!(running.len(), 2, "{running:#?}");
    site.wait_at("relay", "1.0.0", "Installed");
    let login = crate::discovery::login(site, "catalog-reader", "list");
    running.iter().for_each(|pod| serves_the_catalog(site, &login, &format!("{}:8443", text(&pod["status"]["podIP"]))));
    let service = node.get("service/ferry-catalogs -n ferry-system").unwrap();
    serves_the_catalog(site, &login, &format!("{}:443", text(&service["spec"]["clusterIP"])));

    let old_leader = leader(node);
    let other = running.iter().map(|pod| text(&pod["metadata"]["name"])).find(|name| *name != old_leader).unwrap();
    let process = process_of(node, &old_leader);
    site.extension("relay", json!({"version": "<5"}));
    site.wait_until("relay", |it| it["status"]["installed"]["version"] != "1.0.0");
    // Stopped, it can neither hand over nor be restarted, as on a node that has lost power.
    signal(node, "STOP", &process);
    assert_ne!(node.get("extension/relay").unwrap()["status"]["installed"]["version"], "4.0.0");
    site.wait_at("relay", "4.0.0", "Installed");
    assert_eq!(leader(node), other);
    signal(node, "KILL", &process);

    pods.offer("relay", versions.map(|version| sleeper("relay", version)));
    site.extension("relay", json!({}));
    node.restart("docker-registry");
    node.restart("kube-apiserver");
    site.wait_at("relay", "5.0.0", "Installed");
    node.wait_until("catalog/relay", |it| condition(it, "Ready")["status"] == "True");
    node.wait_until("package/relay.relay", |it| it["spec"]["version"] == "5.0.0");
    node.wait_until("deployment/ferry-installer -n ferry-system", |it| it["status"]["readyReplicas"] == 2);
}

fn grows_from_one_replica(site: &Site) {
    let bootstrap = |replicas: u8| {
        let line =
            format!("bootstrap docker://{}/mirror --dest-tls-verify=false --replicas {replicas}", Node::REGISTRY);
        site.node.inside(installer().line(line)).succeeds();
    };
    bootstrap(1);
    site.wait_at("relay", "1.0.0", "Installed");
    let operator = || site.node.list("pods -n relay")[0]["metadata"]["uid"].clone();
    let before = operator();
    bootstrap(2);
    site.node.wait_until("deployment/ferry-installer -n ferry-system", |it| it["status"]["readyReplicas"] == 2);
    assert_eq!(operator(), before);
}

fn leader(node: &Node) -> String {
    let lease = node.wait_until("lease/ferry-installer -n ferry-system", |it| it["spec"]["holderIdentity"].is_string());
    text(&lease["spec"]["holderIdentity"]).to_owned()
}

/// The id of a pod's process, among the node's own.
fn process_of(node: &Node, pod: &str) -> String {
    let found =
        node.inside(Program::new("sh").arg("-c").arg(format!("grep -lszx POD_NAME={pod} /proc/[0-9]*/environ")));
    found.run().stdout.split('/').nth(2).unwrap().to_owned()
}

fn signal(node: &Node, name: &str, process: &str) {
    node.inside(Program::new("sh").arg("-c").arg(format!("kill -s {name} {process}"))).succeeds();
}

fn serves_the_catalog(site: &Site, login: &str, address: &str) {
    let has_url = |it: &Value| it["status"]["urls"].is_object();
    let base = site.node.wait_until("catalog/relay", has_url)["status"]["urls"]["base"].take();
    assert_eq!(base, "https://ferry-catalogs.ferry-system.svc/catalogs/relay");
    let authority = site.node.get("configmap/ferry-catalogs-ca -n ferry-system").unwrap();
    let line = format!("-fsS --cacert /dev/stdin --connect-to ::{address} {}/api/v1/all", text(&base));
    let curl =
        site.node.inside(Program::new("curl").line(line).args(["-H", login])).stdin(text(&authority["data"]["ca.crt"]));
    let served = eventually("the catalog", || {
        let output = curl.run();
        if output.code == Some(0) { Ok(output.stdout) } else { Err(output) }
    });
    assert_has(served, &["relay.v4.0.0"]);
}
