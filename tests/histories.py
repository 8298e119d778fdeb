"""Hypothesis strategies for dosing histories."""

from hypothesis import strategies as st


@st.composite
def histories(draw, compartments, steady_states=(0, 0, 0, 1, 2), most_records=9):
    """One subject's records, with a covariate X that may change on any of them."""
    records, time, covariate = [], draw(st.sampled_from([0.0, 3.0, -2.0])), 1.0
    kinds = st.lists(st.sampled_from([0, 0, 0, 0, 1, 1, 2, 3, 4]), max_size=most_records)
    for evid in [1, *draw(kinds), 0]:
        time += draw(st.sampled_from([0, 0, 0.1, 0.5, 1, 2.3, 6, 12, 70]))
        time = 0.0 if evid >= 3 and draw(st.booleans()) else round(time, 6)
        covariate = draw(st.sampled_from([covariate, covariate, 0.8, 1.0, 1.3]))
        record = {"ID": 1, "TIME": time, "EVID": evid, "X": covariate}
        record |= {"AMT": 0.0, "CMT": 0, "RATE": 0.0, "II": 0.0, "ADDL": 0, "SS": 0}
        if evid in (1, 4):
            record |= {
                "AMT": draw(st.sampled_from([10.0, 100.0])),
                "CMT": draw(st.integers(1, compartments)),
                "RATE": draw(st.sampled_from([0.0, 0.0, 5.0, 80.0, -1.0, -2.0])),
                "II": draw(st.sampled_from([6.0, 12.0])),
                "ADDL": draw(st.sampled_from([0, 0, 2, 25])),
                "SS": draw(st.sampled_from(steady_states)),
            }
        records.append(record)
    return records
