//! The main job, with real pods on a node that has no way out. scripts/demo tells the same story.

use std::fs;
use std::path::Path;

use ferry_testkit::{Node, Program, Registry, binary, condition, eventually, ferry};
use serde_json::{Value, json};

const CATALOGS: &str = "ferry-out/cluster-resources/catalogs.yaml";
const TRUST: &str = "--key keys/ferry.pub --policy policy.json";

/// The mirror's names for the images of one version, with the digests that upstream gave them.
struct Pinned {
    operator: String,
    operand: String,
}

/// The connected side makes both archives. Its registry is gone before the inside begins.
fn outside(work: &Path) -> Option<[Pinned; 2]> {
    let upstream = Registry::start()?;
    let host = upstream.host();
    let run = |program: Program, line: &str| program.line(line).dir(work).env("COSIGN_PASSWORD", "test").succeeds();
    let publish = |version: &str| {
        run(binary("greeter-publish"), &format!("docker://{host} --newest {version} --key publisher/ferry.key"));
        let pin = |name: &str| {
            let tagged = format!("greeter/{name}:{version}");
            format!("{}/mirror/{tagged}@{}", Node::REGISTRY, upstream.digest(&tagged).unwrap())
        };
        Pinned { operator: pin("operator"), operand: pin("greeter") }
    };
    run(ferry(), "keygen --out publisher");
    run(ferry(), "keygen --out keys");
    let rule = json!({
        "type": "sigstoreSigned",
        "keyPath": work.join("publisher/ferry.pub"),
        "signedIdentity": {"type": "matchRepository"},
    });
    let policy = json!({"default": [{"type": "reject"}], "transports": {"docker": {host: [rule]}}});
    fs::write(work.join("policy.json"), policy.to_string()).unwrap();
    let imageset = json!({
        "apiVersion": "mirror.openshift.io/v2alpha1",
        "kind": "ImageSetConfiguration",
        "mirror": {"operators": [{"catalog": format!("{host}/greeter/catalog:v1"), "packages": [{"name": "greeter"}]}]},
    });
    fs::write(work.join("imageset.yaml"), imageset.to_string()).unwrap();
    let signed = "--policy policy.json --sign-key keys/ferry.key";

    let old = publish("1.0.0");
    run(ferry(), "plan -c imageset.yaml --policy policy.json");
    let lock = fs::read_to_string(work.join("ferry.lock")).unwrap();
    assert!(lock.contains(&format!("{host}/greeter/greeter:1.0.0")), "the undeclared operand is planned:\n{lock}");
    run(ferry(), &format!("mirror --lock ferry.lock file://media/first {signed}"));

    let new = publish("1.2.0");
    run(ferry(), &format!("mirror -c imageset.yaml file://media/second --since media/first/ferry.lock {signed}"));
    let (first, second) = (volume_bytes(&work.join("media/first")), volume_bytes(&work.join("media/second")));
    assert!(second * 10 < first, "the delta leaves out the shared layers, but has {second} bytes after {first}");
    Some([old, new])
}

fn volume_bytes(folder: &Path) -> u64 {
    let files = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    files
        .filter(|path| path.extension().is_some_and(|end| end == "tar"))
        .map(|path| path.metadata().unwrap().len())
        .sum()
}

fn container(deployment: &Value) -> &Value {
    &deployment["spec"]["template"]["spec"]["containers"][0]
}

/// Waits for the version to be ready, and checks that it then runs from the mirror.
fn await_operator(node: &Node, version: &str, images: &Pinned) -> Value {
    let extension = node.wait_until("extension/greeter", |extension| {
        extension["status"]["installed"]["version"] == version && condition(extension, "Ready")["status"] == "True"
    });
    let operator = node.get("deployment/greeter-operator -n operators").unwrap();
    assert_eq!(container(&operator)["image"], images.operator);
    assert_eq!(operator["status"]["observedGeneration"], operator["metadata"]["generation"]);
    assert_eq!(operator["status"]["updatedReplicas"], 1);
    assert_eq!(operator["status"]["unavailableReplicas"], Value::Null);
    extension
}

fn await_greeting(node: &Node, greeting: &str, images: &Pinned) {
    eventually(greeting, || {
        let logs = node.kubectl("logs --selector greeter=hello").run();
        if logs.stdout.contains(greeting) { Ok(()) } else { Err(logs) }
    });
    assert_eq!(container(&node.get("deployment/hello").unwrap())["image"], images.operand);
}

fn greeter(spec: Value) -> Value {
    json!({"apiVersion": "greeter.example.com/v1", "kind": "Greeter", "metadata": {"name": "hello"}, "spec": spec})
}

#[test]
fn an_operator_crosses_runs_upgrades_and_leaves_its_data() {
    let work = tempfile::tempdir().unwrap();
    let Some(node) = Node::full() else { return };
    let Some([old, new]) = outside(work.path()) else { return };
    let inside = |program: Program, line: &str| node.inside(program.line(line).dir(&work));
    let kubectl = |line: &str| node.kubectl(line).dir(&work).succeeds();
    let mirror = format!("docker://{}/mirror --dest-tls-verify=false", Node::REGISTRY);
    let import = |archive: &str| inside(ferry(), &format!("import media/{archive} {mirror} {TRUST}"));
    inside(Program::new("mount"), "-o bind,ro media media").succeeds();
    inside(Program::new("touch"), "media/first/probe").exits(1);

    inside(ferry(), &format!("verify media/first {TRUST}")).succeeds();
    inside(binary("ferry-verify"), &format!("media/second --base media/first/ferry.lock {TRUST}")).succeeds();
    import("second").exits(10); // its base is not there yet
    import("first").succeeds();

    inside(binary("ferry-installer"), &format!("bootstrap {mirror}")).succeeds();
    kubectl(&format!("apply -f {CATALOGS}"));
    node.apply(json!({
        "apiVersion": "ferry.airgap/v1",
        "kind": "Extension",
        "metadata": {"name": "greeter"},
        "spec": {"package": "greeter", "namespace": "operators"},
    }));
    await_operator(&node, "1.0.0", &old);
    node.apply(greeter(json!({"name": "world"})));
    await_greeting(&node, "Hello, world! This is greeter 1.0.0.", &old);

    import("second").succeeds();
    await_operator(&node, "1.0.0", &old);
    kubectl(&format!("apply -f {CATALOGS}"));
    let extension = await_operator(&node, "1.2.0", &new);
    let history = extension["status"]["history"].as_array().unwrap().iter().map(|step| &step["version"]);
    assert_eq!(Vec::from_iter(history), ["1.1.0", "1.0.0"]);
    node.apply(greeter(json!({"name": "world", "greeting": "Ahoy"}))); // a field that 1.0.0 lacks
    await_greeting(&node, "Ahoy, world! This is greeter 1.2.0.", &new);

    kubectl("delete extension greeter --timeout 3m");
    node.wait_gone("deployment/greeter-operator -n operators");
    assert_eq!(node.get("greeter/hello").unwrap()["spec"]["greeting"], "Ahoy");
    assert!(node.get("deployment/hello").is_some());
}
