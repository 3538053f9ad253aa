//! The images in what a chart renders to.

use std::collections::{BTreeMap, HashSet};

use ferry_oci::Reference;
use ferry_olm::images::{Found, manifests};
use ferry_report::{Code, Finding};
use serde_json::Value;

use super::json_path::JsonPath;

#[derive(Default)]
pub struct ChartImages {
    /// What the chart cannot do without, by spelling, with where it stands.
    pub declared: BTreeMap<String, (Reference, String)>,
    /// Other strings that look like images, and the images of `helm test`, which an install does not run.
    pub candidates: Vec<Found>,
    pub findings: Vec<Finding>,
}

impl ChartImages {
    pub fn hosts(&self) -> HashSet<&str> {
        self.declared.values().map(|(reference, _)| reference.host()).collect()
    }

    /// Declares what `path` leads to, and gives the texts there that are no image. `None` if it leads to nothing.
    fn follow(&mut self, path: &JsonPath, objects: &[&Value]) -> Option<Vec<String>> {
        let mut others = None;
        for object in objects {
            let label = [&object["kind"], &object["metadata"]["name"]].map(|it| it.as_str().unwrap_or_default());
            for word in path.texts(object).into_iter().flat_map(str::split_whitespace) {
                let others: &mut Vec<_> = others.get_or_insert_default();
                match word.parse() {
                    Ok(_) if word == manifests::INJECTED => {}
                    Ok(reference) => drop(self.declared.entry(word.to_owned()).or_insert((reference, label.join("/")))),
                    Err(_) => others.push(format!("in {}", label.join("/"))),
                }
            }
        }
        others
    }
}

/// `paths` are the config's `imagePaths`, each with its text.
pub fn find_images(rendered: &[Value], paths: &[(String, JsonPath)]) -> ChartImages {
    let all: Vec<&Value> = rendered.iter().flat_map(manifests::objects).collect();
    let found = manifests::find(rendered);
    let (declared, candidates): (Vec<_>, Vec<_>) = found.found.into_iter().partition(|it| it.role.is_declared());
    let declared = declared.into_iter().map(|Found { spelling, reference, places, .. }| {
        (spelling, (reference, places.first().map(ToString::to_string).unwrap_or_default()))
    });
    let mut images = ChartImages { declared: declared.collect(), candidates, findings: found.findings };

    for (text, path) in paths {
        let finding = match images.follow(path, &all) {
            None => Finding::warning(Code::ImagePath, format!("`{text}` in `imagePaths` matches nothing")),
            Some(others) if others.is_empty() => continue,
            Some(mut causes) => {
                causes.dedup();
                Finding {
                    causes,
                    ..Finding::warning(Code::ImagePath, format!("`{text}` leads to text that is no image"))
                }
            }
        };
        images.findings.push(finding);
    }

    images.candidates.retain(|found| !images.declared.contains_key(&found.spelling));
    images
}
