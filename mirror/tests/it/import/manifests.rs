//! Plain manifests: their images cross, and `ferry rewrite` points them at the mirror.

use ferry_testkit::{Image, Program};

use super::Site;

fn pod(images: &[&str]) -> String {
    let containers =
        String::from_iter(images.iter().map(|image| format!("    - {{name: c, image: \"{image}\"}} # why\n")));
    format!("# Ours.\nkind: Pod\napiVersion: v1\nmetadata: {{name: app}}\nspec:\n  containers:\n{containers}")
}

fn rewrite(site: &Site, text: &str) -> Program {
    site.on_registry("rewrite").stdin(text)
}

#[test]
fn their_images_cross_and_are_pinned_month_after_month() {
    let Some(site) = Site::with(&[]) else { return };
    let (old, new) = (Image::made_up("old"), Image::multi_arch("new", &["linux/amd64", "linux/arm64"]));
    let (app, host) = (format!("{}/acme/app:1", site.upstream.host()), site.proxy.host());
    let by_digest = site.upstream.push("acme/app:1", &old).replace(":1@", "@");
    site.write("app/pod.yaml", pod(&[&app]));
    site.write("app/README.md", "");
    site.write("app/.git/config.yaml", "{{");
    site.ask("manifests: [{path: app/}]");
    site.mirror("a").succeeds().stderr_has("README.md");
    site.ferry("verify a --allow-unsigned").succeeds().stdout_has("manifests: app");
    site.import("a").succeeds();
    site.ferry("extract a --out out --allow-unsigned").succeeds().stdout_has("1 file ");
    let pinned = |digest| pod(&[&format!("{host}/mirror/acme/app:1@{digest}")]);
    assert_eq!(rewrite(&site, &pod(&[&app])).succeeds().stdout, pinned(old.digest()));

    let index = site.upstream.push("acme/app:1", &new);
    site.mirror("b").line("--since a --platform linux/arm64").succeeds();
    site.import("b").succeeds();
    let child = pinned(new.children[1].digest());
    for input in [pod(&[&app]), child.clone(), pod(&[&format!("{host}/mirror/acme/app:1")])] {
        assert_eq!(rewrite(&site, &input).succeeds().stdout, child);
    }
    rewrite(&site, &pod(&[&index])).succeeds().stdout_has(&new.children[1].digest().to_string());
    rewrite(&site, &pod(&[&by_digest])).succeeds().stdout_has(&format!("{host}/mirror/acme/app"));

    site.on_registry("prune --no-clusters --yes").succeeds();
    let output = rewrite(&site, &pod(&[&app, &by_digest, "nginx", "other.example/acme/app:1"])).exits(12);
    output
        .stderr_has("lacks 3 images")
        .stderr_has(&by_digest)
        .stderr_has("nginx, in Pod/app")
        .stderr_has("other.example");
    assert_eq!(output.stdout, "");
    assert_eq!(rewrite(&site, "").succeeds().stdout, "");
    rewrite(&site, "a: [").exits(2).stderr_has("line");
}

#[test]
fn verify_reads_them_and_does_not_take_the_locks_word() {
    let Some(site) = Site::with(&[]) else { return };
    let app = site.upstream.push("app:1", &Image::made_up("app"));
    site.write("pod.yaml", pod(&[&app, &format!("{}/absent:1", site.upstream.host())]));
    site.write("chart.yaml", "image: {{ .Values.image }}");
    site.ask("manifests: [{path: pod.yaml}, {path: chart.yaml}]");
    site.mirror("a").exits(2).stderr_has("absent:1").stderr_has("`chart.yaml`, line 1");

    site.write("pod.yaml", pod(&[&app]));
    site.ask("manifests: [{path: pod.yaml}]");
    site.mirror("a").succeeds();
    let archive = site.archive("a");
    let mut lock = archive.lock().clone();
    lock.images.retain(|image| image.path != "app");
    lock.manifests[0].images.clear();
    ferry_archive::write_all(&site.path("lacking"), &lock, &archive, None).unwrap();
    site.ferry("verify lacking --allow-unsigned").exits(12).stderr_has(&app);
}
