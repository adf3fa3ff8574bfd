//! Lists the presets in `services/`, so that adding a service is adding one file.
//!
//! Each file's `hosts` and `paths` are copied into the list, which lets a program find the preset
//! for a URL without parsing any of them.

use std::error::Error;
use std::fmt::Write;
use std::path::Path;
use std::{env, fs};

fn main() -> Result<(), Box<dyn Error>> {
    println!("cargo::rerun-if-changed=services");
    let mut files =
        fs::read_dir("services")?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    files.retain(|file| file.extension().is_some_and(|extension| extension == "toml"));
    files.sort_by(|a, b| a.file_stem().cmp(&b.file_stem()));

    let mut list = format!("static SERVICES: [Service; {}] = [\n", files.len());
    for file in &files {
        let text = fs::read_to_string(file)?;
        let name = file.file_stem().unwrap_or_default();
        let (hosts, paths) = (strings(&text, "hosts"), strings(&text, "paths"));
        writeln!(list, "Service::new({name:?}, &[{hosts}], &[{paths}], {text:?}),")?;
    }
    list.push_str("];\n");
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("services.rs"), list)?)
}

/// The inside of `key = ["a", "b"]`, which is Rust as well as TOML. A test compares the two readings.
fn strings<'a>(text: &'a str, key: &str) -> &'a str {
    text.split_once(&format!("\n{key} = ["))
        .and_then(|(_, rest)| rest.split_once(']'))
        .map_or("", |(items, _)| items)
}
