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

/// Why there is no such layout, or a code is not of one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LayoutError {
    /// The text is no layout.
    #[error("expected rows, columns and bits per cell, such as 16x256x4")]
    Syntax,
    /// These rows, columns and bits per cell make a code too short or too long.
    #[error(
        "layout {0}x{1}x{2} must have {least} to {most} bits in at most {columns} columns",
        least = Layout::BITS.start(), most = Layout::BITS.end(), columns = Layout::MAX_COLUMNS
    )]
    Size(usize, usize, usize),
    /// No well-known layout has codes of this many bytes.
    #[error(
        "a length of {0} bytes is neither 16x256x4 nor 16x200x4; if it is right, give the layout"
    )]
    UnknownLength(usize),
    /// The code is of another layout.
    #[error("mixed layouts: this template is {own}, where {in_use} is in use")]
    Mixed {
        /// The code's.
        own: Layout,
        /// The one that it should have.
        in_use: Layout,
    },
    /// The code has another length than its layout.
    #[error("wrong length: {bytes} bytes, where layout {layout} has {}", layout.bytes())]
    WrongLength {
        /// The code's length.
        bytes: usize,
        /// The layout that it should have.
        layout: Layout,
    },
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
    pub fn new(rows: usize, columns: usize, cell_bits: usize) -> Result<Self, LayoutError> {
        let bits = rows.saturating_mul(columns).saturating_mul(cell_bits);
        if !Self::BITS.contains(&bits) || columns > Self::MAX_COLUMNS {
            return Err(LayoutError::Size(rows, columns, cell_bits));
        }
        Ok(Self {
            rows,
            columns,
            cell_bits,
        })
    }

    /// The well-known layout whose codes are this many bytes long.
    pub fn recognise(bytes: usize) -> Result<Self, LayoutError> {
        [Self::OPEN_IRIS, Self::IRIS_MPC]
            .into_iter()
            .find(|layout| layout.bytes() == bytes)
            .ok_or(LayoutError::UnknownLength(bytes))
    }

    /// Checks that a code of this length, which may state a layout of its own, is of this one.
    pub(super) fn check_template(
        self,
        bytes: usize,
        stated: Option<Self>,
    ) -> Result<(), LayoutError> {
        let fits = bytes == self.bytes();
        let own = if fits {
            stated
        } else {
            stated.or_else(|| Self::recognise(bytes).ok())
        };
        match own {
            Some(own) if own != self => Err(LayoutError::Mixed { own, in_use: self }),
            _ if fits => Ok(()),
            _ => Err(LayoutError::WrongLength {
                bytes,
                layout: self,
            }),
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
    type Err = LayoutError;

    fn from_str(text: &str) -> Result<Self, LayoutError> {
        let sizes: Result<Vec<usize>, _> = text
            .split(['x', 'X', '×'])
            .map(|size| size.trim().parse())
            .collect();
        match sizes.as_deref() {
            Ok(&[rows, columns, cell_bits]) => Self::new(rows, columns, cell_bits),
            Ok(&[rows, columns, wavelets, parts]) => {
                Self::new(rows, columns, wavelets.saturating_mul(parts))
            }
            _ => Err(LayoutError::Syntax),
        }
    }
}

impl TryFrom<String> for Layout {
    type Error = LayoutError;

    fn try_from(text: String) -> Result<Self, LayoutError> {
        text.parse()
    }
}

impl From<Layout> for String {
    fn from(layout: Layout) -> String {
        layout.to_string()
    }
}
