//! What an approver gets: `ferry diff`, the report, SBOMs, and an archive's catalog.

use std::fs;

use ferry_testkit::{Bundle, Catalog, Cosign, CosignFormat, Image, Registry};
use serde_json::{Value, json};

use crate::bastion::Bastion;

const MARKUP: &str = "<script>\u{1b}[2J";

fn with_rule(bundle: Bundle, resource: &str) -> Bundle {
    let rules = json!([{"apiGroups": [""], "resources": [resource], "verbs": ["list"]}]);
    let permissions = json!([{"serviceAccountName": "worker", "rules": rules}]);
    bundle.edit_csv(|csv| csv["spec"]["install"]["spec"]["clusterPermissions"] = permissions)
}

fn texts(powers: &Value) -> Vec<&str> {
    powers.as_array().unwrap().iter().map(|power| power["text"].as_str().unwrap()).collect()
}

#[test]
fn a_review_says_what_each_package_gains_from_the_bundles_own_bytes() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let first = with_rule(Bundle::new("app", "1.0.0").provides_api("Old"), "nodes");
    let catalog = Catalog::new().bundle(first).versions("quiet", &["1.0.0"]).versions("gone", &["1.0.0"]);
    bastion.select(&catalog, "{name: app}, {name: quiet}, {name: gone}");
    bastion.mirror("march").succeeds();
    let first = bastion.ferry("diff march --json").succeeds().json();
    assert!(
        first["isFirst"] == true
            && first["packages"][0]["from"].is_null()
            && first["newRegistries"] == json!([bastion.host()])
    );
    assert!(texts(&first["packages"][0]["gained"]).contains(&"list on nodes, cluster-wide"));

    let hook = json!([{
        "type": "MutatingAdmissionWebhook", "generateName": "m.app.example.com", "deploymentName": "app", "sideEffects": "None",
        "admissionReviewVersions": ["v1"], "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
    }]);
    let newest = with_rule(Bundle::new("app", "1.2.0").provides_api("New"), MARKUP)
        .edit_csv(|csv| csv["spec"]["webhookdefinitions"] = hook);
    let newest = newest.edit_container(|container| container["securityContext"] = json!({"privileged": true}));
    let catalog =
        catalog.bundle(with_rule(Bundle::new("app", "1.1.0"), "secrets")).bundle(newest).versions("quiet", &["1.0.1"]);
    bastion.select(&catalog, "{name: app}, {name: quiet}");
    bastion.mirror("april").line("--since march --allow-removal").succeeds();

    let review = bastion.ferry("diff march april --json").succeeds().json();
    let [app, gone, quiet] = &review["packages"].as_array().unwrap()[..] else { panic!("{review:#}") };
    assert_eq!([&app["from"], &app["to"], &app["steps"]], [&json!("1.0.0"), &json!("1.2.0"), &json!(["1.1.0"])]);
    assert_eq!(app["flags"], json!(["secrets", "policy", "privileged", "CRDs"]));
    assert_eq!(
        texts(&app["gained"])[..2],
        ["a webhook changes pods on create", "Deployment/app runs operator privileged"]
    );
    assert_eq!(
        (texts(&app["gainedOnTheWay"]), texts(&app["lost"])),
        (vec!["list on secrets, cluster-wide"], vec!["list on nodes, cluster-wide"])
    );
    assert_eq!(
        (&app["crds"]["added"], &app["crds"]["removed"]),
        (&json!(["news.example.com"]), &json!(["olds.example.com"]))
    );
    assert!(app["newBytes"].as_u64() > Some(0) && app["sboms"] == json!({"images": 2, "withSbom": 0}), "{app:#}");
    assert_eq!((&gone["flags"], &quiet["flags"], &quiet["gained"]), (&json!(["removed"]), &json!([]), &json!([])));

    let shown = bastion.ferry("diff march april").succeeds();
    assert!(
        shown.stdout.starts_with("To decide: 2 packages and 1 other matter\n  app 1.0.0 to 1.2.0: secrets,"),
        "{shown}"
    );
    shown.stdout_has("list on <script>\\u{1b}[2J").never_says("\u{1b}");
    bastion.ferry("verify april --base march --allow-unsigned --report april.html").succeeds();
    let page = fs::read_to_string(bastion.path("april.html")).unwrap();
    assert!(page.contains("list on &lt;script&gt;\\u{1b}[2J") && !page.contains("<script"), "{page}");
    assert!(page.find("To decide").unwrap() < page.find("Content id").unwrap());

    bastion.ferry("verify april --base march --base april --allow-unsigned --report both.html").succeeds();
    assert!(fs::read_to_string(bastion.path("both.html")).unwrap().contains("To decide: 2 packages"));
    bastion.ferry("diff april march").succeeds().stdout_has("is a later one").stdout_has("app 1.0.0, new");

    // A lock that calls the new versions something else, and leaves one out, changes nothing.
    bastion.planned("--since march --allow-removal");
    let mut lock: Value = serde_json::from_slice(&fs::read(bastion.path("ferry.lock")).unwrap()).unwrap();
    let listed = lock["catalogs"][0]["bundles"].as_array_mut().unwrap();
    listed.remove(1);
    listed[1]["version"] = json!("1.0.1");
    fs::write(bastion.path("ferry.lock"), lock.to_string()).unwrap();
    let forged = bastion.ferry("diff march ferry.lock --json").succeeds().json();
    assert!(
        ["to", "steps", "gained", "gainedOnTheWay"].iter().all(|key| forged["packages"][0][key] == app[key]),
        "{forged:#}"
    );
    fs::copy(bastion.path("ferry.lock"), bastion.path("alone.lock")).unwrap();
    bastion.ferry("diff march alone.lock").succeeds().stdout_has("[unknown] its bundle cannot be read");

    bastion.ferry("catalog list april").succeeds().stdout_has("quiet").never_says("gone");
    let extension = bastion.ferry("catalog show april app --version 1.1.0 --extension").succeeds().stdout;
    let spec = json!({"package": "app", "namespace": "app", "version": "1.1.0"});
    assert_eq!(ferry_olm::yaml::parse_all(extension.as_bytes()).unwrap()[0]["spec"], spec);
    bastion.ferry("catalog show april app").succeeds().stdout_has("kind: Extension");
}

#[test]
fn sboms_come_out_of_archives_and_registries_in_each_form_that_they_cross_in() {
    let images =
        ["attached", "attested", "bundled", "bare"].map(|name| (format!("team/{name}:1"), Image::made_up(name)));
    let Some(bastion) = Bastion::with(&Vec::from_iter(images.iter().map(|(name, image)| (&**name, image)))) else {
        return;
    };
    let (Some(cosign), Some(inside)) = (Cosign::find(), Registry::start()) else { return };
    // So large that it is a layer, which a delta leaves out.
    let large = json!({"spdxVersion": "SPDX-2.3", "comment": "x".repeat(2 << 20)}).to_string();
    let referrer = Image::referrer_of(&images[0].1, "application/spdx+json", &large);
    bastion.upstream.push(&format!("team/attached:{}.sbom", images[0].1.digest().as_tag()), &referrer);
    let (key, small) = (cosign.generate_key("acme"), json!({"bomFormat": "CycloneDX", "specVersion": "1.5"}));
    fs::write(bastion.path("bom.json"), small.to_string()).unwrap();
    for ((name, image), format) in images[1..].iter().zip([CosignFormat::Legacy, CosignFormat::Bundle]) {
        let name = format!("{}/{}@{}", bastion.host(), name.trim_end_matches(":1"), image.digest());
        cosign
            .signing("attest", "acme", format)
            .line("--type cyclonedx --predicate")
            .arg(bastion.path("bom.json"))
            .arg(&name)
            .succeeds();
        cosign.sign("acme", format, &name);
    }
    bastion.mirror("march").succeeds();
    bastion
        .ferry("list march")
        .succeeds()
        .stdout_has("SBOM (SPDX)")
        .stdout_has("signature, SBOM (CycloneDX)")
        .stdout_has("nothing");
    let policy = format!(
        "default: accept\nrules:\n  - {{images: ['{}/team/attested'], keys: ['{}']}}\n",
        bastion.host(),
        key.display()
    );
    fs::write(bastion.path("policy.yaml"), policy).unwrap();
    let review = bastion.ferry("diff march --json --policy policy.yaml").succeeds().json();
    assert!(
        review["sboms"] == json!({"images": 4, "withSbom": 3}) && review["newSigners"][0].is_string(),
        "{review:#}"
    );

    bastion.upstream.push("team/attested:1", &Image::made_up("rebuilt"));
    bastion.mirror("april").line("--since march").succeeds();
    bastion.ferry("diff march april").succeeds().stdout_has("now with no signature");
    bastion.ferry("sbom april --out delta").exits(3).stderr_has("team/attached:1");
    bastion.ferry("sbom march --out delta").exits(2).stderr_has("not empty");
    bastion.ferry(format!("import march docker://{}/m --allow-unsigned", inside.host())).succeeds();
    for (at, source) in ["april march".to_owned(), format!("docker://{}/m", inside.host())].iter().enumerate() {
        bastion.ferry(format!("sbom {source} --out {at}")).succeeds().stdout_has("no SBOM: ").stdout_has("team/bare:1");
        let read = |file: &str| {
            serde_json::from_slice::<Value>(&fs::read(bastion.path(&format!("{at}/{file}"))).unwrap()).unwrap()
        };
        let index = read("index.json");
        let documents =
            index["images"].as_array().unwrap().iter().map(|it| read(it["sboms"][0]["file"].as_str().unwrap()));
        assert!(
            Vec::from_iter(documents) == [serde_json::from_str(&large).unwrap(), small.clone(), small.clone()],
            "{index:#}"
        );
    }
}

#[test]
fn a_version_that_becomes_the_newest_again_brings_its_rights_back() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let old = || Catalog::new().bundle(with_rule(Bundle::new("app", "1.0.0"), "secrets"));
    bastion.select(&old().versions("app", &["2.0.0"]), "{name: app, minVersion: 1.0.0}");
    bastion.mirror("march").succeeds();
    bastion.select(&old(), "{name: app, minVersion: 1.0.0}");
    bastion.mirror("april").succeeds();
    bastion.ferry("diff march april").succeeds().stdout_has("app 2.0.0 to 1.0.0: secrets");
}

#[test]
fn a_lost_fix_and_a_lost_upgrade_path_need_a_decision() {
    let Some(bastion) = Bastion::with(&[]) else { return };
    let offer = |ledger: &[&str], till: &[&str]| {
        bastion
            .select(&Catalog::new().versions("ledger", ledger).versions("till", till), "{name: ledger}, {name: till}")
    };
    offer(&["1.0.0"], &["1.0.0"]);
    bastion.mirror("june").succeeds();
    offer(&["1.0.0", "1.0.1"], &["1.0.0", "1.0.1"]);
    for package in ["ledger", "till"] {
        bastion.ferry(format!("mirror --since june --only {package} file://{package}")).succeeds();
    }
    bastion.ferry("diff june till").succeeds().stdout_has("Nothing needs a decision");
    bastion.ferry("diff ledger till").succeeds().stdout_has("To decide").stdout_has("and drops ledger 1.0.1");

    bastion.ferry("plan").succeeds().stderr_has("this is a first transfer");
    let anew = bastion.ferry("diff till ferry.lock").succeeds();
    anew.stdout_has("made without `--since`")
        .stdout_has("and drops ledger 1.0.0")
        .stderr_has("ferry plan --since till");

    offer(&["1.0.0", "1.0.1", "1.0.2"], &["1.0.0", "1.0.1"]);
    bastion.ferry("mirror --since ledger --keep-versions 1 file://july").succeeds();
    bastion.ferry("diff ledger july").succeeds().stdout_has("no upgrade path leads on from: ledger 1.0.0");
}
