from passlens import engine


def test_a_folder_of_dumps_opens_with_a_step_for_each(opened, tmp_path):
    engine.save("example:convnet", tmp_path / "0_input.onnx")
    engine.save(engine.run("example:convnet", "FuseBatchNormWithConv").result, tmp_path / "1_fuse.onnx")
    session = opened(str(tmp_path))
    assert [step.record.name for step in session.run] == ["1_fuse.onnx"] * 5 and session.step == 1
