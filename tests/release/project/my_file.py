def margin(predictions, targets):
    return predictions.gather(1, targets[:, None]).mean() - predictions.mean()
