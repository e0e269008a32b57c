//! The user's cache directory. Each entry is encrypted under a digest of all that it was made from.

use std::fmt::Debug;
use std::fs::{self, DirBuilder, File};
use std::io::{Read, Write};
use std::os::unix::fs::{DirBuilderExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{cmp, env};

use anyhow::Result;
use chacha20poly1305::aead::{Aead, Generate, KeyInit};
use chacha20poly1305::{XChaCha20Poly1305, XNonce};
use sha2::{Digest, Sha256};

use crate::steps::input::Inputs;

const MAX_BYTES: u64 = 256 << 20;
const MAX_ENTRIES: usize = 2000;
const NONCE_LENGTH: usize = 24;

pub type Stamp = (u64, u64, u64, i64, i64);

/// Changes with every write to the file, as no one can set its ctime.
pub fn stamp(path: &Path) -> Option<Stamp> {
    path.metadata().ok().map(|file| (file.dev(), file.ino(), file.len(), file.ctime(), file.ctime_nsec()))
}

pub struct SealedCache {
    dir: PathBuf,
}

/// An entry can be found and read only with this, which is never stored.
#[derive(PartialEq)]
pub struct Key([u8; 32]);

impl Key {
    pub fn of(inputs: impl Debug) -> Self {
        Self(Sha256::digest(format!("{inputs:?}")).into())
    }

    fn derive(&self, purpose: &str) -> [u8; 32] {
        Sha256::new().chain_update(purpose).chain_update(self.0).finalize().into()
    }

    fn cipher(&self) -> XChaCha20Poly1305 {
        XChaCha20Poly1305::new(&self.derive("cipher").into())
    }

    fn file_name(&self) -> String {
        hex::encode(&self.derive("name")[..16])
    }
}

impl SealedCache {
    /// The user's cache, unless they have turned it off or have no home.
    pub fn of_user() -> Option<Self> {
        if env::var_os("YCONVERGE_CACHE").is_some_and(|value| value.eq_ignore_ascii_case("off")) {
            return None;
        }
        let homes = [
            env::var_os("XDG_CACHE_HOME").map(PathBuf::from),
            env::home_dir().map(|home| home.join(".cache")),
        ];
        Some(Self {
            dir: homes.into_iter().flatten().find(|dir| dir.is_absolute())?.join("kubectl-yconverge"),
        })
    }

    /// Whether one of these files was saved after the newest entry was stored.
    pub fn is_older_than_any(&self, inputs: &Inputs) -> bool {
        let modified = |path: &Path| path.metadata().and_then(|file| file.modified()).ok();
        modified(&self.dir)
            .is_some_and(|stored| inputs.iter().any(|input| modified(input.path()) > Some(stored)))
    }

    pub fn get(&self, key: &Key) -> Option<Vec<u8>> {
        let (file, mut sealed) = (File::open(self.dir.join(key.file_name())).ok()?, Vec::new());
        sealed.reserve(file.metadata().ok()?.len().min(MAX_BYTES) as usize);
        (&file).take(MAX_BYTES).read_to_end(&mut sealed).ok()?;
        let (nonce, ciphertext) = sealed.split_first_chunk::<NONCE_LENGTH>()?;
        // The entries that were used last are the last to be evicted.
        let _ = file.set_modified(SystemTime::now());
        key.cipher().decrypt(&XNonce::from(*nonce), ciphertext).ok()
    }

    /// The entry appears whole or not at all, so runs can share the directory.
    pub fn put(&self, key: &Key, content: &[u8]) -> Result<()> {
        DirBuilder::new().recursive(true).mode(0o700).create(&self.dir)?;
        let (nonce, mut file) = (XNonce::try_generate()?, tempfile::NamedTempFile::new_in(&self.dir)?);
        file.write_all(&nonce)?;
        file.write_all(&key.cipher().encrypt(&nonce, content)?)?;
        file.persist(self.dir.join(key.file_name()))?;
        self.evict(MAX_ENTRIES, MAX_BYTES)
    }

    fn evict(&self, max_entries: usize, max_bytes: u64) -> Result<()> {
        let entries = fs::read_dir(&self.dir)?.flatten();
        let mut entries: Vec<_> =
            entries.filter_map(|entry| Some((entry.path(), entry.metadata().ok()?))).collect();
        entries.sort_by_key(|(_, metadata)| cmp::Reverse(metadata.modified().ok()));
        let mut bytes = 0;
        for (count, (path, metadata)) in entries.into_iter().enumerate() {
            bytes += metadata.len();
            if count >= max_entries || bytes > max_bytes {
                let _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn the_entries_that_were_used_longest_ago_go_first() {
        let dir = tempfile::tempdir().unwrap();
        let cache = SealedCache { dir: dir.path().into() };
        let keys = [1, 2, 3].map(|byte| Key([byte; 32]));
        for key in &keys {
            cache.put(key, &[0; 100]).unwrap();
            let file = File::open(dir.path().join(key.file_name())).unwrap();
            file.set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(key.0[0].into())).unwrap();
        }
        let left = || keys.each_ref().map(|key| dir.path().join(key.file_name()).exists());
        assert_eq!(cache.get(&keys[0]), Some(vec![0; 100]));

        cache.evict(2, MAX_BYTES).unwrap();
        assert_eq!(left(), [true, false, true]);
        cache.evict(2, 200).unwrap();
        assert_eq!(left(), [true, false, false]);
    }
}
