//! `--save-dir`: streams each body to a file of its own.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use http::HeaderMap;
use paceline::{BodyStream, Error, ErrorKind, Response};
use paceline_core::retry::is_idempotent;
use percent_encoding::percent_decode_str;

use super::fetch::{Ending, Fetcher, after};
use super::watch::Watch;
use crate::batch::input::Row;
use crate::batch::plan::{Nature, Plan};
use crate::batch::request::{Call, Secrets};
use crate::batch::results::Answer;

/// In characters, of up to four bytes each. File systems allow 255 bytes.
const LONGEST_LABEL: usize = 48;

/// A server chooses only among these, none of which a double click would run.
const EXTENSIONS: [&str; 13] =
    ["json", "xml", "html", "csv", "pdf", "png", "jpeg", "gif", "webp", "tiff", "svg", "zip", "gzip"];

/// Where a row's body goes. Nothing in the name comes from the server but the choice of extension.
pub(super) struct Destination {
    folder: PathBuf,
    stem: String,
    extension: Option<String>,
}

impl Destination {
    pub(super) fn new(folder: &Path, plan: &Plan, index: usize, row: &Row) -> Self {
        let url = plan.recipe.shown_url(row).unwrap_or_default();
        let path = url.split(['?', '#']).next().unwrap_or_default();
        let last = percent_decode_str(path.trim_end_matches('/').rsplit('/').next().unwrap_or_default());
        let last = last.decode_utf8_lossy();
        let is_extension = |text: &str| {
            text.len() <= 8
                && text.starts_with(|c: char| c.is_ascii_alphabetic())
                && text.bytes().all(|byte| byte.is_ascii_alphanumeric())
        };
        let named = last.rsplit_once('.').filter(|(_, extension)| is_extension(extension));
        let label =
            plan.recipe.label(row).unwrap_or_else(|| named.map_or(&*last, |(stem, _)| stem).to_owned());
        let safe = label.chars().map(|c| if c.is_alphanumeric() || c == '-' { c } else { '_' });
        let safe: String = safe.skip_while(|c| !c.is_alphanumeric()).take(LONGEST_LABEL).collect();
        let entry = plan.entries[index];
        let mut stem = format!("{}-{:016x}", if safe.is_empty() { "body" } else { &safe }, entry.request[0]);
        if entry.nature == Nature::Own {
            stem = format!("{stem}-{}", index + 1);
        }
        Self { folder: folder.into(), stem, extension: named.map(|(_, extension)| extension.to_owned()) }
    }

    fn path(&self, headers: &HeaderMap) -> PathBuf {
        let content_type = headers.get(http::header::CONTENT_TYPE).and_then(|value| value.to_str().ok());
        let content_type = content_type.unwrap_or_default().to_ascii_lowercase();
        let known = content_type.split(['/', '+', ';']).find(|part| EXTENSIONS.contains(part));
        let fallback = if content_type.starts_with("text/") { "txt" } else { "bin" };
        let extension = self.extension.as_deref().or(known).unwrap_or(fallback);
        self.folder.join(format!("{}.{extension}", self.stem))
    }
}

/// A file being written, which is removed unless it is finished.
struct Part(PathBuf);

impl Drop for Part {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.0);
    }
}

/// The outer error is the disk's, and the inner one the server's.
async fn download(response: &mut Response<BodyStream>, path: &Path) -> io::Result<Result<(), Error>> {
    let part = Part(path.with_added_extension("part"));
    let mut file = File::create(&part.0)?;
    loop {
        match response.chunk().await {
            Ok(Some(chunk)) => file.write_all(&chunk)?,
            Ok(None) => break,
            Err(error) => return Ok(Err(error)),
        }
    }
    drop(file);
    fs::rename(&part.0, path).map(Ok)
}

impl Fetcher {
    pub(super) async fn save(
        &self,
        call: &Call,
        watch: &Arc<Watch>,
        destination: Destination,
        secrets: &Secrets,
    ) -> Result<Ending, Error> {
        let (settings, mut attempts) = (self.client.settings(call.url.as_str())?, 0);
        loop {
            let request = self.request(call).watch(watch.clone());
            // A rule may find a refusal in the body of a 200, and can only do so if the body is read first.
            let mut response = if settings.service.is_some() || !settings.rules.is_empty() {
                request.send().await?.map(BodyStream::from)
            } else {
                request.stream().await?
            };
            attempts += response.attempts();
            let (path, status) = (destination.path(response.headers()), Some(response.status().as_u16()));
            watch.set_busy(true);
            let downloaded = download(&mut response, &path).await;
            watch.set_busy(false);
            let error = match downloaded {
                Ok(Ok(())) => {
                    let file = Some(path.to_string_lossy().into_owned());
                    return Ok(Answer { status, attempts, file, ..Answer::default() }.into());
                }
                Ok(Err(error)) => error,
                Err(error) => {
                    let context = format!("cannot write {}", path.display());
                    return Ok(Ending::DiskFailed(anyhow::Error::from(error).context(context)));
                }
            };
            // The client never repeats a stream that it has begun to hand over, but a file can be begun again.
            let may_repeat =
                (self.idempotent || is_idempotent(&call.method)) && error.kind() != ErrorKind::Decode;
            if !may_repeat || attempts > settings.max_retries {
                return Ok(match after(&error, call, secrets) {
                    Ending::Answered(answer) => Answer { status, attempts, ..answer }.into(),
                    other => other,
                });
            }
        }
    }
}
