//! The review in a terminal.

use std::fmt;

use ferry_report::{Size, count, write_line};

use super::Review;

impl Review {
    /// One sentence that says how much there is to decide.
    pub fn headline(&self) -> String {
        let packages =
            Some(self.to_decide().count()).filter(|flagged| *flagged > 0).map(|flagged| count(flagged, "package"));
        let others =
            Some(self.concerns.len()).filter(|concerns| *concerns > 0).map(|concerns| count(concerns, "other matter"));
        match Vec::from_iter(packages.into_iter().chain(others)).join(" and ") {
            all if all.is_empty() => "Nothing needs a decision".to_owned(),
            all => format!("To decide: {all}"),
        }
    }

    /// What holds for the transfer as a whole.
    pub fn totals(&self) -> Vec<String> {
        let (sources, contents) = (&self.sources, &self.contents);
        let mut lines = vec![format!("{} new images have an SBOM", sources.sboms)];
        lines.extend(
            sources.new_signers.is_none().then(|| "signers are not compared, as no --policy was given".to_owned()),
        );
        lines.push(format!("{}, {}", count(contents.new_layers, "new layer"), Size(contents.new_layer_bytes)));
        lines
    }
}

impl fmt::Display for Review {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let sections = self.contents.sections();
        if sections.is_empty() && self.packages.is_empty() && self.concerns.is_empty() {
            return writeln!(f, "no differences");
        }
        writeln!(f, "{}", self.headline())?;
        for package in self.to_decide() {
            write_line(f, format_args!("  {} {}: {}", package.package, package.versions(), package.flags.join(", ")))?;
        }
        self.concerns.iter().try_for_each(|concern| write_line(f, format_args!("  {concern}")))?;
        for package in &self.packages {
            let size = package
                .to
                .as_ref()
                .map(|_| format!(" ({}; SBOMs for {} images)", Size(package.new_bytes), package.sboms));
            writeln!(f)?;
            write_line(f, format_args!("{} {}{}", package.package, package.versions(), size.unwrap_or_default()))?;
            for (mut label, lines) in package.details() {
                for (danger, line) in lines {
                    let danger = danger.map(|danger| format!("[{danger}] ")).unwrap_or_default();
                    write_line(f, format_args!("  {:14}{danger}{line}", std::mem::take(&mut label)))?;
                }
            }
        }
        writeln!(f)?;
        for (title, lines) in sections {
            writeln!(f, "{title}")?;
            lines.iter().try_for_each(|line| write_line(f, format_args!("  {line}")))?;
        }
        self.totals().iter().try_for_each(|line| writeln!(f, "{line}"))
    }
}
