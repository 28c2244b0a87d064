"""What the tool loop says to the model. Each is the default of a field of the loop or of a policy."""

CONCLUDE = "Time is up. From the results above, answer the task in plain words, and say if anything is missing."

KEEP_GOING = "Go on. Use a tool, or call {{ final_answer }} to finish."

REPEATING = (
    "You have made the same calls with the same results {{ count }} times. Do something else, or give your answer."
)

SUMMARISE = """Summarise the work so far for yourself: what was done, every fact found that the task needs, and what \
is left. Reply with the summary alone."""

REVIEW = """The task:
{{ task }}

The tool results:
{{ results or "None." }}

The proposed answer:
{{ answer }}

Does the answer do all that the task asks, and agree with the results? Reply with JSON: "feedback" on what is missing \
or wrong, and "complete", true or false."""

WRONG_TYPE = "That is not the answer that is wanted: {{ problem }}. Give your answer by calling {{ final_answer }}."
