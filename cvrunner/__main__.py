from cvrunner.cli import app

app(prog_name="cvrunner")
