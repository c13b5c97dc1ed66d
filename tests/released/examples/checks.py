def test_answers(arm):
    reply = arm.client.chat.completions.create(model=arm.model, messages=[{"role": "user", "content": "Hi"}])
    assert reply.choices[0].message.content


def test_floor(abgate_summary):
    assert abgate_summary.overall.pass1.candidate >= 0.7
