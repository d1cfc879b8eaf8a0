"""Language models of the Llama family. Running a saved or cached one imports no compiler."""
