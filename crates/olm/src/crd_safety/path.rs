//! A place in a resource.

use std::fmt;

/// It borrows its parent, so a walk builds text only for the places that it reports.
#[derive(Clone, Copy)]
pub(super) struct Path<'a>(Option<(&'a Path<'a>, Step<'a>)>);

#[derive(Clone, Copy)]
enum Step<'a> {
    Field(&'a str),
    Item(usize),
}

impl<'a> Path<'a> {
    pub const ROOT: Self = Self(None);

    pub fn field(&'a self, name: &'a str) -> Self {
        Self(Some((self, Step::Field(name))))
    }

    pub fn item(&'a self, at: usize) -> Self {
        Self(Some((self, Step::Item(at))))
    }

    pub fn is_root(self) -> bool {
        self.0.is_none()
    }
}

impl fmt::Display for Path<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((parent, step)) = self.0 else { return f.write_str(".") };
        if !parent.is_root() {
            parent.fmt(f)?;
        }
        match step {
            Step::Field(name) => write!(f, ".{}", name.escape_debug()),
            Step::Item(at) => write!(f, "[{at}]"),
        }
    }
}
