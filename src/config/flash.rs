//! The `-o ext_*` options, which turn the flash tier on.

use std::path::PathBuf;

use super::flags::Flags;
use super::values::{self, MIB};
use crate::service::labelled_shards;
use crate::store::flash::{self, Layout};

/// Options that only tune extstore's insides.
pub const INERT: &[&str] = &[
    "ext_compact_under",
    "ext_drop_under",
    "ext_drop_unread",
    "ext_io_depth",
    "ext_item_age",
    "ext_low_ttl",
    "ext_max_frag",
    "ext_max_sleep",
    "ext_page_size",
    "ext_recache_rate",
    "ext_threads",
    "ext_wbuf_size",
];

/// The kinds of item that memcached can reserve a file for. utsuwa uses all files alike.
const BUCKETS: &[&str] = &["default", "compact", "chunked", "lowttl", "coldcompact", "old"];

const MOST_FILES: usize = 64;

/// Reads from flash get a budget of their own: the buffer budget divided by this.
const READ_BUDGET_SHARE: usize = 8;

#[derive(Debug, Default)]
pub struct FlashOptions {
    pub paths: Vec<PathBuf>,
    file_bytes: Vec<u64>,
    pub item_bytes: Option<u32>,
    write_rate: Option<u64>,
}

impl FlashOptions {
    /// Takes `FILE:SIZE[:BUCKET]`, and says whether a bucket was named.
    pub fn add_file(&mut self, value: &str) -> Result<bool, String> {
        let is_bucket = |name: &str| BUCKETS.contains(&name.to_ascii_lowercase().as_str());
        let bucket = value.rsplit_once(':').filter(|(_, name)| is_bucket(name));
        let (path, size) = (bucket.map_or(value, |(rest, _)| rest).rsplit_once(':'))
            .filter(|(path, size)| !path.is_empty() && size.ends_with(char::is_alphabetic))
            .ok_or("name a file and a size with a unit, such as ext_path=/data/cache:64G")?;
        let path = values::anchor(&Some(path.into()))?.unwrap_or_default();
        if self.paths.contains(&path) {
            return Err("that file is named twice: name it once, with its whole size".into());
        } else if self.paths.len() == MOST_FILES {
            return Err(format!("use at most {MOST_FILES} files"));
        }
        self.file_bytes.push(values::disk_size(size)? as u64);
        self.paths.push(path);
        Ok(bucket.is_some())
    }

    pub fn set_write_rate(&mut self, value: &str) -> Result<(), String> {
        self.write_rate = Some(values::write_rate(value)? as u64);
        Ok(())
    }

    /// The count of shards that the files were last used with, if items in them could be kept.
    pub fn shards_to_keep(&self, flags: &Flags) -> Option<usize> {
        let keeps_items = flags.memory_file.is_some() || flags.handover.is_some();
        keeps_items.then(|| labelled_shards(&self.paths, &self.file_bytes))?.map(usize::from)
    }

    /// The notice for options that have no effect.
    pub fn notice(&self) -> Option<&'static str> {
        (self.paths.is_empty() && (self.item_bytes.is_some() || self.write_rate.is_some()))
            .then_some("ignoring -o ext_item_size and ext_write_rate, since there is no ext_path")
    }

    /// `run` and `previous_run` are filled in when the files are opened.
    pub fn settings(
        &self,
        flags: &Flags,
        shards: usize,
        buffer_budget_bytes: usize,
    ) -> Result<Option<flash::Settings>, String> {
        let Some(&smallest_bytes) = self.file_bytes.iter().min() else { return Ok(None) };
        let least_bytes = Layout::least_file_bytes(shards as u16);
        if smallest_bytes < least_bytes {
            let least_mib = least_bytes.div_ceil(MIB as u64);
            return Err(format!(
                "-o ext_path is too small for {shards} shards: give each file {least_mib}M or more"
            ));
        } else if flags.disable_evictions {
            return Err(
                "-M does not go with -o ext_path, whose oldest items make way: remove one".into()
            );
        } else if values::anchor(&flags.memory_file)?
            .is_some_and(|saved| self.paths.contains(&saved))
        {
            return Err("-e and -o ext_path name the same file: give each its own".into());
        }
        let default_item_bytes = flash::Settings::DEFAULT_ITEM_BYTES;
        Ok(Some(flash::Settings {
            file_bytes: self.file_bytes.clone(),
            item_bytes: self.item_bytes.map_or(default_item_bytes, |bytes| bytes as usize),
            write_rate: self.write_rate,
            read_budget_bytes: buffer_budget_bytes / READ_BUDGET_SHARE,
            run: 0,
            previous_run: None,
        }))
    }
}
