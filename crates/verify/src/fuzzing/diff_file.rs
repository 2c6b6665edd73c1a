//! Checks on the reader of diff files.

use arbitrary::Result;

use crate::suspects::{Suspects, each_line};

/// A file that is accepted gives only well-formed keys, and the same ones once it is written again.
pub fn diff_file(input: &[u8]) -> Result<()> {
    let contents = |suspects: Suspects| {
        let of_collection = |listed| {
            let page = suspects.keys(listed, None, usize::MAX).unwrap();
            let keys = Vec::from_iter(page.into_iter().map(|it| (it.key.to_string(), it.kinds)));
            (listed.names.clone(), listed.properties.clone(), keys)
        };
        Vec::from_iter(suspects.collections().iter().map(of_collection))
    };
    let Ok(suspects) = Suspects::parse(input) else { return Ok(()) };
    let mut copy = Vec::new();
    each_line(input, |line| {
        copy.push(line.to_string());
        Ok(())
    })
    .unwrap();
    assert_eq!(contents(Suspects::parse(copy.join("\n").as_bytes()).unwrap()), contents(suspects));
    Ok(())
}
