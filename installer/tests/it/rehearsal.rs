//! An operator whose operand is named only in its code: rehearsed, carried across, and run through the node's rules.

use std::fs;

use ferry_testkit::{Bundle, Catalog, Node, Program, binary, ferry, repository_path};
use serde_json::json;

use crate::pods::Pods;
use crate::site::{assert_has, installer, problems};

/// The node has no way out, so this name leads only where a rule sends it.
const PUBLISHER: &str = "registry.example.com";

fn greeter() -> Bundle {
    let read = |file: &str| {
        let text = fs::read_to_string(repository_path(&format!("testdata/operator/bundles/1.0.0/manifests/{file}")));
        ferry_olm::crd_safety::objects_of_file(&text.unwrap()).unwrap().remove(0)
    };
    let bundle = Bundle::new("greeter", "1.0.0").crd(read("greeters.crd.yaml"));
    let bundle = bundle.edit_csv(|csv| *csv = read("greeter.clusterserviceversion.yaml"));
    bundle.install_modes(&["SingleNamespace"]).edit_container(|it| drop(it["env"].as_array_mut().unwrap().remove(0)))
}

#[test]
fn its_operand_is_found_crosses_and_runs() {
    let Some(Pods { site }) = &Pods::start() else { return };
    let (node, work) = (&site.node, tempfile::tempdir().unwrap());
    let inside = |program: Program, line: &str| node.inside(program.line(line).dir(&work));
    binary("greeter-publish")
        .line(format!("docker://{} --host {PUBLISHER} --newest 1.0.0", site.mirror.host()))
        .succeeds();
    let upstream = Catalog::new().bundle(greeter()).build(PUBLISHER, "catalogs/hidden:v1");
    upstream.push(&site.mirror);
    let registries =
        format!("[[registry]]\nprefix = '{PUBLISHER}'\nlocation = '{}'\ninsecure = true\n", Node::REGISTRY);
    fs::write(work.path().join("registries.conf"), registries).unwrap();
    let cross = |packages: &str| {
        let packages = String::from_iter(packages.lines().map(|line| format!("    {line}\n")));
        let config = format!(
            "kind: ImageSetConfiguration\nmirror:\n  operators:\n  - catalog: {}\n    packages:\n{packages}",
            upstream.catalog
        );
        fs::write(work.path().join("imageset.yaml"), config).unwrap();
        let line = format!("mirror -c imageset.yaml docker://{}/mirror --dest-tls-verify=false", Node::REGISTRY);
        let mirrored = inside(ferry().env("CONTAINERS_REGISTRIES_CONF", "registries.conf"), &line).succeeds();
        node.apply(fs::read_to_string(work.path().join("ferry-out/cluster-resources/catalogs.yaml")).unwrap());
        let rules = work.path().join("ferry-out/cluster-resources/containerd/.");
        Program::new("cp").arg("-r").arg(rules).arg(node.kubeconfig().with_file_name("certs.d")).succeeds();
        mirrored
    };
    cross("- name: greeter").stdout_has("operands unknown: greeter 1.0.0");
    node.wait_until("packages.ferry.airgap", |all| all["items"][0].is_object());

    let rehearse = |more: &str| inside(installer(), &format!("rehearse greeter --settle 5s {more}"));
    rehearse("").exits(2).stderr_has("not marked as scratch");
    node.kubectl("label namespace kube-system ferry.airgap/scratch=true").succeeds();
    rehearse("greter").exits(2).stderr_has("did you mean `greeter`?");
    let everything =
        || node.kubectl("get namespaces,crds,clusterroles,extensions,installations -o name").succeeds().stdout;
    let (before, found) = (everything(), rehearse("").exits(12));
    found.stderr_has("greeter 1.0.0: the mirror lacks 1 operand");
    assert_eq!(
        found.stdout,
        format!(
            "- name: \"greeter\"\n  operands: # beside any that the config has\n    - \"{PUBLISHER}/greeter/greeter:1.0.0\"\n"
        )
    );
    assert_eq!(everything(), before);

    node.apply(json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "team"}}));
    site.extension("greeter", json!({"watchNamespaces": ["team"], "removal": "DeleteAll"}));
    assert_has(problems(&site.wait_for("greeter", "Installed")), &["OperandsUnknown"]);
    let hello = json!({"apiVersion": "greeter.example.com/v1", "kind": "Greeter", "metadata": {"name": "hello", "namespace": "team"}, "spec": {"name": "world"}});
    node.apply(&hello);
    let stuck = site.wait_until("greeter", |it| problems(it).contains("this operand cannot pull"));
    assert_has(problems(&stuck), &["Pod/team/hello-", "greeter/greeter:1.0.0"]);
    rehearse("").exits(2).stderr_has("has an Extension for greeter already");

    cross(&found.stdout).never_says("operands unknown");
    // The kubelet waits longer and longer between its tries.
    node.kubectl("delete pods --all -n team").succeeds();
    node.wait_until("deployment/hello -n team", |it| it["status"]["availableReplicas"] == 1);
    site.wait_until("greeter", |it| problems(it) == "null");
    site.remove("greeter");

    let given = json!({"apiVersion": hello["apiVersion"], "kind": "Greeter", "metadata": {"name": "own"}, "spec": hello["spec"]});
    fs::write(work.path().join("own.json"), given.to_string()).unwrap();
    let again = rehearse("--json -f own.json").succeeds().json();
    assert_eq!(
        (&again["packages"][0]["verdict"], &again["packages"][0]["workloads"]),
        (&json!("complete"), &json!(["Deployment/own"]))
    );
}
