//! The shape of an iris code.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

/// Rows, columns and bits per cell, written `16x256x4`. Turning the eye shifts the columns.
///
/// A *channel* is one bit of one row's cells, followed along the columns. Where cells hold
/// real/imaginary pairs, the odd channels are the imaginary ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Layout {
    rows: usize,
    columns: usize,
    cell_bits: usize,
}

impl Layout {
    /// What open-iris emits.
    pub const OPEN_IRIS: Self = Self {
        rows: 16,
        columns: 256,
        cell_bits: 4,
    };
    /// What iris-mpc takes.
    pub const IRIS_MPC: Self = Self {
        rows: 16,
        columns: 200,
        cell_bits: 4,
    };

    const MAX_COLUMNS: usize = 4096;
    const BITS: std::ops::RangeInclusive<usize> = 8..=1 << 20;

    /// A layout of 8 to 1,048,576 bits in at most 4,096 columns.
    pub fn new(rows: usize, columns: usize, cell_bits: usize) -> Result<Self, String> {
        let layout = Self {
            rows,
            columns,
            cell_bits,
        };
        let bits = rows.saturating_mul(columns).saturating_mul(cell_bits);
        if !Self::BITS.contains(&bits) || columns > Self::MAX_COLUMNS {
            let least = Self::BITS.start();
            let most = Self::BITS.end();
            let columns = Self::MAX_COLUMNS;
            return Err(format!(
                "layout {layout} must have {least} to {most} bits in at most {columns} columns"
            ));
        }
        Ok(layout)
    }

    /// The well-known layout whose codes are this many bytes long.
    pub fn recognise(bytes: usize) -> Result<Self, String> {
        [Self::OPEN_IRIS, Self::IRIS_MPC].into_iter().find(|layout| layout.bytes() == bytes).ok_or_else(|| format!("a length of {bytes} bytes is neither 16x256x4 nor 16x200x4; if it is right, give the layout"))
    }

    /// Checks that a code of this length, which may state a layout of its own, is of this one.
    pub(super) fn check_template(self, bytes: usize, stated: Option<Self>) -> Result<(), String> {
        let fits = bytes == self.bytes();
        let own = if fits {
            stated
        } else {
            stated.or_else(|| Self::recognise(bytes).ok())
        };
        match own {
            Some(own) if own != self => Err(format!(
                "mixed layouts: this template is {own}, where {self} is in use"
            )),
            _ if fits => Ok(()),
            _ => Err(format!(
                "wrong length: {bytes} bytes, where layout {self} has {}",
                self.bytes()
            )),
        }
    }

    /// The number of rows.
    pub fn rows(self) -> usize {
        self.rows
    }

    /// The number of columns.
    pub fn columns(self) -> usize {
        self.columns
    }

    /// The number of bits in a cell.
    pub fn cell_bits(self) -> usize {
        self.cell_bits
    }

    /// The number of bits in a column.
    pub fn channels(self) -> usize {
        self.rows * self.cell_bits
    }

    /// The number of bits in a code.
    pub fn bits(self) -> usize {
        self.columns * self.channels()
    }

    /// The length of a packed code.
    pub fn bytes(self) -> usize {
        self.bits().div_ceil(8)
    }

    /// Where a column goes in the mirror image, and so also where it comes from.
    pub fn mirrored_column(self, column: usize) -> usize {
        (self.columns + self.columns / 2 - 1 - column) % self.columns
    }
}

impl fmt::Display for Layout {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}x{}x{}", self.rows, self.columns, self.cell_bits)
    }
}

impl FromStr for Layout {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let sizes: Result<Vec<usize>, _> = text
            .split(['x', 'X', '×'])
            .map(|size| size.trim().parse())
            .collect();
        match sizes.as_deref() {
            Ok(&[rows, columns, cell_bits]) => Self::new(rows, columns, cell_bits),
            Ok(&[rows, columns, wavelets, parts]) => {
                Self::new(rows, columns, wavelets.saturating_mul(parts))
            }
            _ => Err("expected rows, columns and bits per cell, such as 16x256x4".to_owned()),
        }
    }
}

impl TryFrom<String> for Layout {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        text.parse()
    }
}

impl From<Layout> for String {
    fn from(layout: Layout) -> String {
        layout.to_string()
    }
}
