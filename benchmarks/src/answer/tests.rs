use super::Answer;

/// Rows are separated by spaces, and cells by commas.
fn rows(text: &str) -> Answer {
    let row = |row: &str| row.split(',').map(str::to_owned).collect();
    Answer {
        rows: text.split_whitespace().map(row).collect(),
        ..Answer::default()
    }
}

fn sorted_by_first(text: &str) -> Answer {
    Answer {
        sort_columns: vec![0],
        ..rows(text)
    }
}

#[test]
fn unsorted_rows_may_come_in_any_order() {
    rows("2,b 1,a").check(&rows("1,a 2,b")).unwrap();
}

#[test]
fn a_missing_changed_or_repeated_row_is_a_difference() {
    let expected = rows("1,a 1,a 2,b");
    for found in ["1,a 2,b", "1,a 1,a 2,c", "1,a 2,b 2,b", "1 1 2"] {
        rows(found).check(&expected).unwrap_err();
    }
}

#[test]
fn sorted_rows_may_swap_only_with_their_ties() {
    let expected = sorted_by_first("1,a 1,b 2,c");
    rows("1,b 1,a 2,c").check(&expected).unwrap();
    rows("2,c 1,a 1,b").check(&expected).unwrap_err();
}

#[test]
fn a_limit_frees_only_the_ties_at_its_cut() {
    let mut expected = Answer {
        cut_at_end: true,
        ..sorted_by_first("1,a 2,b 3,c 3,d")
    };
    rows("1,a 2,b 3,x 3,y").check(&expected).unwrap();
    rows("1,a 2,b 3,c 4,d").check(&expected).unwrap_err();
    rows("1,x 2,b 3,c 3,d").check(&expected).unwrap_err();
    expected.cut_at_start = true;
    rows("1,x 2,b 3,c 3,d").check(&expected).unwrap();
    rows("1,a 2,x 3,c 3,d").check(&expected).unwrap_err();
}

#[test]
fn only_floats_may_differ_in_their_last_digits() {
    let expected = Answer {
        float_columns: vec![0],
        ..rows("0.3,1000000000000")
    };
    rows("0.30000000000000004,1000000000000")
        .check(&expected)
        .unwrap();
    for found in [
        "0.3001,1000000000000",
        "inf,1000000000000",
        "0.3,1000000000001",
    ] {
        rows(found).check(&expected).unwrap_err();
    }
}

#[test]
fn tpc_answers_hold_to_the_cent() {
    rows("1995,0.034435 1996,0.041485").check_tpch(8).unwrap();
    rows("1995,0.054435 1996,0.041485")
        .check_tpch(8)
        .unwrap_err();
    rows("1995,0.034435").check_tpch(8).unwrap_err();
}
