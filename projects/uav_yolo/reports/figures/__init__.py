"""The Matplotlib figures of a report. Create them inside `style.use_paper_style`."""
