//! Makes a doctest of each Rust block in the manual.
//!
//! A block ends in a function that returns a `Result`. The doctest calls it with the values in `SETTING` that
//! its parameters name. A block that has a URL of its own is only compiled, since running it would go there.

use std::fmt::Write;
use std::path::{Path, PathBuf};
use std::{env, fs};

const SETTING: &str = r#"
    let _ = rustls::crypto::ring::default_provider().install_default();
    let server = paceline_mock::Server::start();
    let url = &server.url("/items/1");
    let (name, prompt, messages) = ("aspirin", "hello", &["first".to_owned(), "second".to_owned()]);
"#;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../../README.md\ncargo::rerun-if-changed=../../docs");
    let mut pages = vec![PathBuf::from("../../README.md")];
    for entry in fs::read_dir("../../docs")? {
        pages.push(entry?.path());
    }

    let mut examples = String::new();
    for page in pages.iter().filter(|page| page.extension().is_some_and(|it| it == "md")) {
        let name = page.file_stem().unwrap_or_default().to_string_lossy().replace('-', "_");
        let text = fs::read_to_string(page)?.replace('\r', "");
        for (number, rest) in text.split("```rust\n").enumerate().skip(1) {
            let block = rest.split("```").next().unwrap_or_default();
            writeln!(examples, "#[doc = {:?}] mod {name}_{number} {{}}", doctest(block))?;
        }
    }
    Ok(fs::write(Path::new(&env::var("OUT_DIR")?).join("examples.rs"), examples)?)
}

fn doctest(block: &str) -> String {
    let mode = if block.contains("://") { "no_run" } else { "" };
    let main = if block.contains("fn main(") { Some(String::new()) } else { main_for(block) };
    let main = main.as_deref().unwrap_or(r#"compile_error!("an example must end in a function");"#);
    format!("```{mode}\n{block}{main}\n```")
}

fn main_for(block: &str) -> Option<String> {
    let signature = block.lines().rfind(|line| line.starts_with("fn ") || line.starts_with("async fn "))?;
    let (function, rest) = signature.split_once("fn ")?.1.split_once('(')?;
    let parameters = rest.split_once(')')?.0.split(", ");
    let arguments: Vec<_> = parameters.filter_map(|it| Some(it.split_once(": ")?.0)).collect();
    let mut call = format!("{function}({})", arguments.join(", "));
    if signature.starts_with("async") {
        call = format!("tokio::runtime::Runtime::new().unwrap().block_on({call})");
    }
    let check = if arguments.contains(&"url") { "assert!(server.count() > 0);" } else { "" };
    Some(format!("fn main() {{ {SETTING} {call}.unwrap(); {check} }}"))
}
