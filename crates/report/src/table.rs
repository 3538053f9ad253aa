//! Columns of text for a terminal.

use std::fmt;

use crate::printable;

/// Left-aligned, with the first row as the heading.
pub struct Table<const COLUMNS: usize>(Vec<[String; COLUMNS]>);

impl<const COLUMNS: usize> Table<COLUMNS> {
    pub fn new(heading: [&str; COLUMNS]) -> Self {
        Self(vec![heading.map(str::to_owned)])
    }

    pub fn row(&mut self, cells: [&dyn fmt::Display; COLUMNS]) {
        self.0.push(cells.map(|cell| printable(&cell.to_string()).into_owned()));
    }
}

impl<const COLUMNS: usize> fmt::Display for Table<COLUMNS> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // One very long cell must not push every other row off the screen.
        const WIDEST: usize = 100;
        let width = |column: usize| self.0.iter().map(|row| row[column].chars().count().min(WIDEST)).max();
        let widths: Vec<_> = (0..COLUMNS).filter_map(width).collect();
        for row in &self.0 {
            let line: String = row.iter().zip(&widths).map(|(cell, &width)| format!("  {cell:width$}")).collect();
            writeln!(f, "{}", line.trim_end())?;
        }
        Ok(())
    }
}
