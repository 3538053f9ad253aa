//! How dependencies tie the installed Extensions to each other.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ferry_olm::catalog::{Bundle, Dependency};
use ferry_olm::resolve::{Change, Choice, Member, Resolver};

use super::view::View;
use crate::api::Revision;

/// For each Extension, some others.
type Others = BTreeMap<String, BTreeSet<String>>;

#[derive(Default)]
pub struct Relations {
    /// Those that its installed version needs, or has subscribed to.
    pub uses: Others,
    /// Those whose versions keep it from its best update.
    pub held_by: Others,
    /// Those that have to be ready before it moves, since it could not do with what they would be rolled back to.
    pub awaits: Others,
    /// Those that it would break by going back to the version that its spec names.
    pub rollback_breaks: Others,
    /// Those that would have to go back too, for the version that its spec names to have what it needs.
    pub rollback_lacks: Others,
    /// Those that go back too, and have to.
    pub go_back_with: Others,
}

/// The versions of one Extension that others have to reckon with.
pub struct Versions<'a> {
    view: &'a View<'a>,
    installed: Option<&'a Arc<Bundle>>,
    next: Option<&'a Arc<Bundle>>,
    /// The update that it is kept from.
    denied: Option<Arc<Bundle>>,
    /// While it is on trial, what a rollback would return to.
    fallback: Option<Bundle>,
    /// What its spec asks to go back to.
    wanted: Option<Bundle>,
}

impl<'a> Versions<'a> {
    pub fn of(resolver: &Resolver, view: &'a View<'a>, member: &'a Member, choice: Option<&'a Choice>) -> Self {
        let state = &view.state;
        let is_held = choice.is_some_and(|it| it.change == Change::Stay && it.held.is_some());
        Self {
            view,
            installed: member.installed.as_ref().map(|it| &it.bundle),
            next: choice.filter(|it| it.change != Change::Stay).map(|it| &it.candidate.bundle),
            denied: is_held.then(|| resolver.candidates(member).into_iter().next()).flatten().map(|it| it.bundle),
            fallback: state.last_ready().filter(|_| state.is_on_trial()).and_then(Revision::catalog_entry),
            wanted: state.wanted_from_history().and_then(Revision::catalog_entry),
        }
    }

    fn bundles(&self) -> impl Iterator<Item = &Bundle> {
        let shared = self.installed.into_iter().chain(self.next).chain(&self.denied).map(|it| &**it);
        shared.chain(&self.fallback).chain(&self.wanted)
    }

    /// The installed version, or the one that takes its place by hand.
    fn settled(&self) -> Option<&Bundle> {
        self.wanted.as_ref().or(self.installed.map(|it| &**it))
    }
}

impl Relations {
    pub fn of(resolver: &Resolver, all: &[Versions]) -> Self {
        let mut relations = Self::default();
        for user in all.iter().filter(|it| it.bundles().any(|bundle| !bundle.requires.is_empty())) {
            for provider in all.iter().filter(|it| it.view.name != user.view.name) {
                relations.add(resolver, user, provider);
            }
        }
        for user in all.iter().map(|it| it.view) {
            for subscribed in &user.state.record.subscriptions {
                let providers = all
                    .iter()
                    .map(|it| it.view)
                    .filter(|it| it.state.spec.package.as_ref() == Some(&subscribed.package));
                relations.uses.entry(user.name.to_owned()).or_default().extend(providers.map(|it| it.name.to_owned()));
            }
        }
        relations
    }

    fn add(&mut self, resolver: &Resolver, user: &Versions, provider: &Versions) {
        let Some(provided) = provider.installed else { return };
        let meets = |bundle: &Bundle, need: &Dependency| resolver.passes(bundle, need);
        // Whether `of` loses something that it needs when the provider goes from one version to another.
        let loses = |of: Option<&Bundle>, from: &Bundle, to: Option<&Bundle>| {
            of.zip(to).is_some_and(|(of, to)| of.requires.iter().any(|need| meets(from, need) && !meets(to, need)))
        };
        let (used, next) = (user.installed.map(|it| &**it), user.next.map(|it| &**it));
        let tie = |others: &mut Others, from: &Versions, to: &Versions, holds: bool| {
            if holds {
                others.entry(from.view.name.to_owned()).or_default().insert(to.view.name.to_owned());
            }
        };
        let uses = used.is_some_and(|it| it.requires.iter().any(|need| meets(provided, need)));
        tie(&mut self.uses, user, provider, uses);

        tie(&mut self.held_by, provider, user, loses(used, provided, provider.denied.as_deref()));
        let is_lacking = |need: &Dependency| {
            !meets(provided, need)
                && (matches!(need, Dependency::Package { name, .. } if *name == provided.package)
                    || provider.denied.as_ref().is_some_and(|it| meets(it, need)))
        };
        tie(&mut self.held_by, user, provider, user.denied.iter().flat_map(|it| &it.requires).any(is_lacking));

        tie(&mut self.awaits, user, provider, loses(next, provided, provider.fallback.as_ref()));
        tie(&mut self.awaits, provider, user, loses(user.fallback.as_ref(), provided, provider.next.map(|it| &**it)));

        tie(&mut self.rollback_breaks, provider, user, loses(user.settled(), provided, provider.wanted.as_ref()));
        if user.wanted.is_some() {
            let mut earlier = provider.view.state.record.history.iter().filter_map(Revision::catalog_entry);
            let lacks = earlier.any(|earlier| loses(user.wanted.as_ref(), &earlier, provider.settled()));
            tie(&mut self.rollback_lacks, user, provider, lacks);
            let is_joint = loses(used, provided, provider.wanted.as_ref());
            tie(&mut self.go_back_with, user, provider, is_joint);
            tie(&mut self.go_back_with, provider, user, is_joint);
        }
    }

    /// Those whose installed versions need `name`.
    pub fn users(&self, name: &str) -> impl Iterator<Item = &String> {
        self.uses.iter().filter(move |(_, used)| used.contains(name)).map(|(user, _)| user)
    }

    /// All that `name` has to hear from, and those that use it, which may have come first and not know of it.
    pub fn peers(&self, name: &str) -> impl Iterator<Item = &String> {
        let all = [&self.held_by, &self.awaits, &self.rollback_breaks, &self.rollback_lacks, &self.go_back_with];
        all.into_iter().filter_map(move |others| others.get(name)).flatten().chain(self.users(name))
    }
}
