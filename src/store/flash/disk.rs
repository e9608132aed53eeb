//! What the store asks of the disk. The caller carries a request out and hands it back.

use std::sync::Arc;

use super::buffer::AlignedBuffer;
use super::layout::{Layout, Span};

#[derive(Debug)]
pub struct DiskRequest {
    /// Counted in the order of the settings' `file_bytes`.
    pub file: usize,
    pub offset: u64,
    pub transfer: Transfer,
    pub(super) span: Span,
}

#[derive(Debug)]
pub enum Transfer {
    Read(AlignedBuffer),
    /// The store goes on serving values from the buffer while it is written.
    Write(Arc<AlignedBuffer>),
}

impl DiskRequest {
    pub(super) fn new(layout: &Layout, span: Span, transfer: Transfer) -> Self {
        let (file, offset) = layout.locate(span.blocks().position);
        Self { file, offset, transfer, span }
    }
}
