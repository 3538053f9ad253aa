//! The people who write Greetings, and what they may expect to read back.

use std::collections::BTreeMap;
use std::sync::Arc;

use ferry_testkit::Api;
use serde_json::{Value, json};

use super::cluster::{NAMESPACE, items};
use super::operator::{MOOD, Operator, Release, name_field};
use super::random::Random;
use crate::site::text;

const MOST_GREETINGS: usize = 5;

#[derive(Debug, Default)]
struct Greeting {
    /// It has one of these. There are several after a write that failed in a way that leaves its outcome open.
    names: Vec<String>,
    may_be_missing: bool,
    /// `mood` and `note`.
    values: BTreeMap<&'static str, String>,
}

pub struct Users<'a> {
    api: &'a Api,
    operator: Arc<Operator>,
    random: Random,
    greetings: BTreeMap<String, Greeting>,
    writes: usize,
    /// The fields whose loss the admin is accepting just now.
    pub given_up: Vec<&'static str>,
}

pub fn served(crd: &Value) -> Vec<&str> {
    items(&crd["spec"]["versions"]).filter(|it| it["served"] == true).map(|it| text(&it["name"])).collect()
}

fn optional_fields(crd: &Value, version: &str, spared: &[&str]) -> impl Iterator<Item = &'static str> {
    let schema = items(&crd["spec"]["versions"]).find(|it| it["name"] == version).unwrap();
    let known = &schema["schema"]["openAPIV3Schema"]["properties"]["spec"]["properties"];
    ["mood", "note"].into_iter().filter(|field| known.get(field).is_some() && !spared.contains(field))
}

impl<'a> Users<'a> {
    pub fn new(api: &'a Api, operator: Arc<Operator>, random: Random) -> Self {
        Self { api, operator, random, greetings: BTreeMap::new(), writes: 0, given_up: Vec::new() }
    }

    pub fn have_nothing(&self) -> bool {
        self.greetings.is_empty()
    }

    fn path(&self, version: &str) -> String {
        format!("/apis/{}/{version}/namespaces/{NAMESPACE}/greetings", self.operator.group())
    }

    fn drops_mood(&self, version: &str) -> bool {
        version == "v1" && !self.operator.keeps_mood
    }

    pub fn no_place_in(&self, release: &Release) -> Vec<&'static str> {
        let fields = [("note", !release.has_note), ("mood", self.drops_mood(release.shape.storage))];
        fields.into_iter().filter_map(|(field, is_lost)| is_lost.then_some(field)).collect()
    }

    /// The Greetings and fields that would lose a value under `release`.
    pub fn at_risk(&self, release: &Release) -> Vec<(String, &'static str)> {
        let all = self.greetings.iter().flat_map(|(id, it)| it.values.keys().map(|field| (id.clone(), *field)));
        all.filter(|(_, field)| self.no_place_in(release).contains(field)).collect()
    }

    /// Creates, edits or deletes a Greeting in any served version, with no value in `spared`. Returns whether that worked, and what it was.
    pub fn write(&mut self, crd: &Value, spared: &[&str]) -> Result<Option<(bool, String)>, String> {
        let Some(version) = self.random.pick(&served(crd)) else { return Ok(None) };
        let ids = Vec::from_iter(self.greetings.keys().cloned());
        let Some(id) = self.random.pick(&ids).filter(|_| ids.len() >= MOST_GREETINGS || self.random.percent(55)) else {
            let (id, fields) = (self.new_id(), self.some_fields(crd, version, spared));
            return self.send("POST", version, &id, &fields).map(Some);
        };
        if self.random.percent(20) {
            return self.send("DELETE", version, &id, &[]).map(Some);
        }
        // With such a converter, it is the user's own doing if an edit in v1 drops the mood.
        if self.drops_mood(version) && self.greetings[&id].values.contains_key("mood") {
            return Ok(None);
        }
        let fields = self.some_fields(crd, version, spared);
        self.send("PATCH", version, &id, &fields).map(Some)
    }

    /// Creates a Greeting with every field of the newest version.
    pub fn write_in_full(&mut self, crd: &Value, spared: &[&str]) -> Result<Option<(bool, String)>, String> {
        let Some(version) = served(crd).pop() else { return Ok(None) };
        let fields = Vec::from_iter(optional_fields(crd, version, spared).map(|field| (field, true)));
        self.send("POST", version, &self.new_id(), &fields).map(Some)
    }

    /// None is the beginning of another, so a message names exactly one.
    fn new_id(&self) -> String {
        format!("greeting-{:03}", self.writes)
    }

    /// Takes a field out of a Greeting, as a hold advises.
    pub fn clear(&mut self, crd: &Value, id: &str, field: &'static str) -> Result<(bool, String), String> {
        self.send("PATCH", served(crd).last().unwrap_or(&"v1"), id, &[(field, false)])
    }

    fn some_fields(&mut self, crd: &Value, version: &str, spared: &[&str]) -> Vec<(&'static str, bool)> {
        let fields =
            optional_fields(crd, version, spared).filter(|it| self.random.percent(if *it == "mood" { 30 } else { 12 }));
        fields.map(|field| (field, true)).collect()
    }

    /// `fields` are set or, with `false`, cleared. The name is new with each write.
    fn send(
        &mut self,
        method: &str,
        version: &str,
        id: &str,
        fields: &[(&'static str, bool)],
    ) -> Result<(bool, String), String> {
        self.writes += 1;
        let name = format!("n{}", self.writes);
        let mut spec =
            Value::from_iter(fields.iter().map(|(it, is_set)| (*it, is_set.then(|| format!("{it}-{name}")))));
        spec[name_field(version)] = json!(name);
        let (api_version, path) = (format!("{}/{version}", self.operator.group()), self.path(version));
        let object = json!({"apiVersion": api_version, "kind": "Greeting", "metadata": {"name": id}, "spec": spec});
        let answer = match method {
            "POST" => self.api.call(method, &format!("{path}?fieldValidation=Strict"), &object),
            "PATCH" => self.api.call(method, &format!("{path}/{id}?fieldValidation=Strict"), &object),
            _ => self.api.call(method, &format!("{path}/{id}"), &Value::Null),
        };
        let what = format!("{method} {id} in {version} {}", if method == "DELETE" { &Value::Null } else { &spec });
        match answer {
            Err((status @ 400..500, _)) => return Ok((false, format!("{what}: {status}"))),
            Ok(_) if method == "DELETE" => drop(self.greetings.remove(id)),
            Ok(ref object) => {
                let greeting = self.greetings.entry(id.to_owned()).or_default();
                (greeting.names, greeting.may_be_missing) = (vec![name], false);
                for (field, _) in fields {
                    greeting.values.remove(field);
                    // While v1 is stored, such a converter drops a mood at once, and the answer shows that.
                    let must_stay = *field != "mood" || self.operator.keeps_mood;
                    greeting
                        .values
                        .extend(spec[field].as_str().filter(|_| must_stay).map(|it| (*field, it.to_owned())));
                }
                self.compare(id, version, object, false).map_err(|fault| format!("{what}: {fault}"))?;
            }
            Err((status, _)) => {
                let greeting = self.greetings.entry(id.to_owned()).or_default();
                greeting.names.push(name);
                greeting.may_be_missing |= method != "PATCH";
                greeting.values.retain(|field, _| fields.iter().all(|(written, _)| written != field));
                return Ok((false, format!("{what}: {status}")));
            }
        }
        Ok((true, what))
    }

    /// Reads every Greeting in every served version. An `Err` is a loss; the `Ok` has the versions that fail loudly.
    ///
    /// `is_at_rest` says that users will have to do with these versions.
    pub fn read(&mut self, crd: &Value, is_at_rest: bool) -> Result<BTreeMap<String, String>, String> {
        let (versions, mut unreadable) = (served(crd), BTreeMap::new());
        if is_at_rest && versions.is_empty() && !self.have_nothing() {
            return Err("no version of the Greetings is served".to_owned());
        }
        for version in &versions {
            let (path, is_only) = (self.path(version), is_at_rest && versions.len() == 1);
            let list = self.api.get(&format!("{path}?limit=500"));
            for id in Vec::from_iter(self.greetings.keys().cloned()) {
                let found = match &list {
                    Ok(list) => items(&list["items"]).find(|it| it["metadata"]["name"] == id).cloned(),
                    // One Greeting that needs the converter fails the list, and must not hide the others.
                    Err(_) => match self.api.get(&format!("{path}/{id}")) {
                        Ok(object) => Some(object),
                        Err(_) => continue,
                    },
                };
                match found {
                    Some(object) => self.compare(&id, version, &object, is_only)?,
                    None if self.greetings[&id].may_be_missing => drop(self.greetings.remove(&id)),
                    None => return Err(format!("LOST: {id} is not among the Greetings in {version}")),
                }
            }
            unreadable.extend(list.err().map(|(status, why)| ((*version).to_owned(), format!("{status} {why}"))));
        }
        Ok(unreadable)
    }

    fn compare(&mut self, id: &str, version: &str, object: &Value, is_only_version: bool) -> Result<(), String> {
        let shows_mood = is_only_version || !self.drops_mood(version);
        let (greeting, spec) = (self.greetings.get_mut(id).unwrap(), &object["spec"]);
        greeting.values.retain(|field, _| !self.given_up.contains(field));
        let mood = if version == "v1" { &object["metadata"]["annotations"][MOOD] } else { &spec["mood"] };
        let shown = Vec::from_iter([("note", &spec["note"])].into_iter().chain(shows_mood.then_some(("mood", mood))));
        let has_name = greeting.names.iter().any(|name| spec[name_field(version)] == *name);
        if !has_name || shown.iter().any(|(field, value)| greeting.values.get(field).is_some_and(|it| *value != it)) {
            let annotations = &object["metadata"]["annotations"];
            return Err(format!("LOST: {id} was {greeting:?}, and reads in {version} as {spec}, with {annotations}"));
        }
        // What a user has seen has to stay.
        let shown = shown.into_iter().filter(|(field, _)| !self.given_up.contains(field));
        greeting.values.extend(shown.filter_map(|(field, value)| Some((field, value.as_str()?.to_owned()))));
        Ok(())
    }
}
