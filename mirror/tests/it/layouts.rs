//! Catalogs and images that the config takes from OCI layouts on disk, and the platforms of single entries.

use std::fs;

use ferry_oci::DirStore;
use ferry_testkit::{Bundle, Catalog, Image, Registry, tool};

use crate::bastion::{Bastion, top_layer};
use crate::publisher::{bundle_names, images};

impl Bastion {
    /// Has skopeo write an image of the upstream registry to `FOLDER[:TAG]`.
    fn to_layout(&self, name: &str, layout: &str) -> Option<()> {
        let skopeo = tool("skopeo")?.line("--insecure-policy copy --all --preserve-digests --src-tls-verify=false");
        fs::create_dir_all(self.path("disk")).unwrap();
        skopeo.line(format!("docker://{}/{name} oci:{layout}", self.host())).dir(self.path("")).succeeds();
        self.upstream.delete(name);
        Some(())
    }
}

#[test]
fn a_catalog_and_an_image_cross_from_layouts() {
    let (Some(bastion), Some(inside)) = (Bastion::with(&[]), Registry::start()) else { return };
    let tool = Image::multi_arch("tool", &["linux/amd64", "linux/arm64"]);
    bastion.upstream.push("team/tool:1", &tool);
    Catalog::new().versions("app", &["1.0.0"]).versions("other", &["1.0.0"]).publish(&bastion.upstream, "index:v1");
    let Some(()) = bastion.to_layout("index:v1", "disk/My_Index") else { return };
    bastion.to_layout("team/tool:1", "disk/tool:1");
    let catalog = bastion.path("disk/My_Index");
    bastion.configure(&format!(
        "operators: [{{catalog: 'oci://{}', packages: [{{name: app}}]}}]\n  additionalImages: [{{name: 'oci://disk/tool'}}]",
        catalog.display()
    ));
    let lock = bastion.planned("");
    assert_eq!(bundle_names(&lock), ["app.v1.0.0"]);

    fs::copy(bastion.path("ferry.lock"), bastion.path("alone.lock")).unwrap();
    bastion.ferry("mirror --lock alone.lock file://out").succeeds();
    bastion.ferry(format!("mirror -c imageset.yaml docker://{}/direct", inside.host())).succeeds();
    fs::rename(bastion.path("disk"), bastion.path("moved")).unwrap();
    bastion.ferry("mirror --lock ferry.lock file://late").exits(2).stderr_has("`disk/tool`, which is not there");
    bastion.ferry(format!("import out docker://{}/carried --allow-unsigned", inside.host())).succeeds();
    for prefix in ["direct", "carried"] {
        let arrived = |name| inside.pull(&format!("{prefix}/{name}:latest")).map(|image| image.digest());
        assert_eq!(arrived("my_index"), Some(lock.catalogs[0].mirrored.digest), "{prefix}");
        assert_eq!(arrived("disk/tool"), Some(tool.digest()), "{prefix}");
    }
}

#[test]
fn what_is_wrong_with_a_layout_is_named() {
    let [one, two] = ["one", "two"].map(Image::made_up);
    let Some(bastion) = Bastion::with(&[("one:1", &one), ("two:1", &two)]) else { return };
    let Some(()) = bastion.to_layout("one:1", "disk/both:one") else { return };
    bastion.to_layout("two:1", "disk/both:two");
    bastion.configure("additionalImages: [{name: 'oci://disk/both:two'}]");
    assert_eq!(bastion.planned("").images[0].digest, two.digest());

    fs::remove_file(DirStore::new(bastion.path("disk/both")).path(&top_layer(&one).0)).unwrap();
    bastion.configure(
        "operators: [{catalog: 'oci://disk'}]\n  \
         additionalImages: [{name: 'oci://disk/both'}, {name: 'oci://disk/both:three'}, {name: 'oci://disk/both:one'}]",
    );
    let output = bastion.ferry("plan -c imageset.yaml").exits(2);
    output.stderr_has("`disk` is not an OCI layout").stderr_has("holds several images: one").stderr_has("no such tag");
    output.stderr_has(&format!("its layout lacks {}", top_layer(&one).0)).never_says("oci.invalid");
}

#[test]
fn each_entry_has_its_own_platforms_and_a_shared_image_gets_them_all() {
    let [shared, alone, whole] = ["shared", "alone", "whole"]
        .map(|seed| Image::multi_arch(seed, &["linux/amd64", "linux/arm64", "linux/s390x"]));
    let Some(bastion) = Bastion::with(&[("shared:1", &shared), ("alone:1", &alone), ("whole:1", &whole)]) else {
        return;
    };
    let related = |name| format!("{}/{name}:1", bastion.host());
    let bundle = Bundle::new("app", "1.0.0").related_image(&related("shared")).related_image(&related("alone"));
    Catalog::new().bundle(bundle).publish(&bastion.upstream, "index:v1");
    bastion.configure(
        "operators: [{catalog: 'HOST/index:v1', platforms: [{os: linux, architecture: amd64}]}]\n  additionalImages: \
         [{name: 'HOST/shared:1', platforms: [{os: linux, architecture: arm64}]}, {name: 'HOST/whole:1'}]",
    );
    bastion.mirror("out").succeeds();
    bastion.ferry("verify out --allow-unsigned").succeeds();
    let lock = bastion.lock("out/ferry.lock");
    assert_eq!(images(&lock, "shared:1")[0].absent, [shared.children[2].digest()].into());
    assert_eq!((images(&lock, "alone:1")[0].absent.len(), images(&lock, "whole:1")[0].absent.len()), (2, 0));
}
