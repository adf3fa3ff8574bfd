//! Stores keep a record's words as they lie, so a change to them needs a new version.

use paceline_core::budget::Record;

#[test]
fn the_parts_are_those_of_the_version() {
    let lengths: Vec<_> = (0..Record::PARTS).map(|index| Record::part(index).len()).collect();
    let expected = [&[7][..], &[3; 7], &[4, 2, 3, 7, 27, 53], &[110; 8]].concat();
    assert_eq!((Record::VERSION, lengths), (2, expected));
    assert_eq!(
        Record::part(0).start..Record::part(Record::PARTS - 1).end,
        1..Record::default().words().len()
    );
}
