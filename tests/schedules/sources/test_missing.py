PARENT = """\
schedules: [{webhook: token, webhook_secret: HOOK}]
steps:
  - workflow: child
  - workflow: stored@1
  - workflow: absent
  - workflow: ${{ input.which }}
  - run: "true"
    if: vars.ON
    env:
      A: ${{ secrets.KEPT }} ${{ secrets.TOKEN }} ${{ secrets.TOKEN }}
      B: ${{ vars.DECLARED }} ${{ vars.OPTIONAL | default(1) }}
"""
DECLARATIONS = "handlers: {page: {on: run.failed, file: page.sh, env: {K: '${{ secrets.PAGER }}'}}}\n"


def test_apply_names_what_does_not_exist_yet(rig, tmp_path):
    folder = tmp_path / "jobs"
    folder.mkdir()
    (folder / "parent.yaml").write_text(PARENT)
    (folder / "child.yaml").write_text("steps: [{run: 'true'}]")
    (folder / "page.sh").write_text("echo '${{ only text'")
    (folder / "onbeat.yaml").write_text(DECLARATIONS + "vars: {DECLARED: a}")
    rig.client.secrets.set("KEPT", "a kept value")
    rig.client.secrets.set("HOOK", "a hook value")
    rig.client.workflows.set("stored", body="steps: [{run: 'true'}]")

    def missing(**options):
        found = rig.client.apply(folder, **options)["missing"]
        return sorted((each["subject"], each["name"], each["source"].removeprefix(f"{folder}/")) for each in found)

    expected = [
        ("secret", "PAGER", "onbeat.yaml"),
        ("secret", "TOKEN", "parent.yaml"),
        ("var", "ON", "parent.yaml"),
        ("workflow", "absent", "parent.yaml"),
    ]
    assert missing(dry_run=True) == missing() == missing() == expected

    (folder / "onbeat.yaml").write_text(DECLARATIONS)
    rig.client.secrets.delete("HOOK")
    assert set(missing(dry_run=True)) - set(expected) == {
        ("secret", "HOOK", "parent.yaml"),
        ("var", "DECLARED", "parent.yaml"),
    }
