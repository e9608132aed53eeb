//! The figures on the right of a table. A narrow table drops them from the end, all but the first.

/// A heading, a width and the text for one row.
pub type Column<T> = (&'static str, usize, fn(&T) -> String);

pub struct Columns<T>(Vec<Column<T>>);

impl<T> Columns<T> {
    /// Takes as many as leave `reserved` cells of `width`, and says how many cells are left.
    pub fn fit(all: &[Column<T>], width: usize, reserved: usize) -> (Self, usize) {
        let (mut fitting, mut left) = (Vec::new(), width);
        for &column @ (_, width, _) in all {
            if !fitting.is_empty() && left < reserved + width {
                break;
            }
            left = left.saturating_sub(width);
            fitting.push(column);
        }
        (Self(fitting), left)
    }

    pub fn heading(&self) -> String {
        self.0.iter().map(|(name, width, _)| format!("{name:>width$}")).collect()
    }

    pub fn row(&self, row: &T) -> String {
        self.0.iter().map(|(_, width, text)| format!("{:>width$}", text(row))).collect()
    }
}
