//! Markdown tables that also line up in a terminal. The first column is a label, the rest figures.

use std::fmt;

/// Labels, each with its figure.
pub type Figures = Vec<(String, String)>;

pub struct Table {
    /// The headings come first.
    rows: Vec<Vec<String>>,
}

impl Table {
    pub fn new(headings: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut table = Self { rows: Vec::new() };
        table.row(headings);
        table
    }

    /// A column for each server, all with the same labels.
    pub fn side_by_side(heading: &str, columns: &[(&str, Figures)]) -> Self {
        let mut table =
            Self::new([heading].into_iter().chain(columns.iter().map(|(name, _)| *name)));
        for (row, (label, _)) in columns[0].1.iter().enumerate() {
            table
                .row([label].into_iter().chain(columns.iter().map(|(_, figures)| &figures[row].1)));
        }
        table
    }

    /// Adds a row and prints it at once, after the headings if it is the first.
    pub fn print_row(&mut self, cells: impl IntoIterator<Item = impl Into<String>>) {
        self.row(cells);
        let printed = if self.rows.len() == 2 { 0 } else { self.rows.len() };
        self.to_string().lines().skip(printed).for_each(|line| println!("{line}"));
    }

    pub fn row(&mut self, cells: impl IntoIterator<Item = impl Into<String>>) {
        self.rows.push(cells.into_iter().map(Into::into).collect());
    }
}

impl fmt::Display for Table {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| {
            self.rows.iter().map(|row| row[column].chars().count()).fold(3, usize::max)
        };
        let widths: Vec<usize> = (0..self.rows[0].len()).map(width).collect();
        let rule = |(column, &width): (usize, &usize)| match column {
            0 => "-".repeat(width),
            _ => format!("{:->width$}", ":"),
        };
        let rule: Vec<String> = widths.iter().enumerate().map(rule).collect();
        for row in [&self.rows[0], &rule].into_iter().chain(&self.rows[1..]) {
            write!(out, "| {:1$} |", row[0], widths[0])?;
            for (cell, width) in row.iter().zip(&widths).skip(1) {
                write!(out, " {cell:>width$} |")?;
            }
            writeln!(out)?;
        }
        Ok(())
    }
}
